//! Checks results against an independent reference.

//! The suite's own verdicts.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::{env, fs};

use anyhow::{Result, ensure};

use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![cuda_must_open_where_there_is_a_gpu_for_it]
}

fn cuda_must_open_where_there_is_a_gpu_for_it(_: &Target) -> Result<()> {
    for (capability, verdict) in [("9.0", "1 failed"), ("7.5", "1 ignored")] {
        let folder = tempfile::tempdir()?;
        let fake = folder.path().join("nvidia-smi");
        fs::write(&fake, format!("#!/bin/sh\necho {capability}\n"))?;
        fs::set_permissions(&fake, fs::Permissions::from_mode(0o755))?;
        let mut suite = Command::new(env::current_exe()?);
        suite.args(["--exact", "cuda::errors::shapes"]).env("PATH", folder.path());
        let printed = String::from_utf8(suite.env("CUDA_VISIBLE_DEVICES", "-1").output()?.stdout)?;
        ensure!(printed.contains(verdict), "beside a GPU of {capability}:\n{printed}");
    }
    Ok(())
}

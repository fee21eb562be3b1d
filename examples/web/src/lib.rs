//! warpweft in a browser. `index.html` calls these functions, and `scripts/web` builds and serves both.
//!
//! A page must never block, so it awaits the `_async` forms. Planning and running only queue work.

mod checks;
#[path = "../../../tests/common/formats.rs"]
mod formats;
mod hard_cases;
mod limits;
mod showcase;
mod steps;

use serde_json::{Value, json};
use warpweft::Device;
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
extern "C" {
    /// Milliseconds by the page's clock. `std::time::Instant` panics in a browser.
    #[wasm_bindgen(js_namespace = performance)]
    fn now() -> f64;

    #[wasm_bindgen(js_namespace = console, js_name = error)]
    fn log_error(message: &str);
}

/// The browser's WebGPU adapter.
#[wasm_bindgen]
pub struct Gpu(Device);

#[wasm_bindgen]
impl Gpu {
    /// Opens the adapter, or throws the reason why not.
    pub async fn open() -> Result<Gpu, JsError> {
        std::panic::set_hook(Box::new(|panic| log_error(&panic.to_string())));
        Ok(Self(Device::open_async("wgpu").await?))
    }

    /// The adapter's name.
    pub fn name(&self) -> String {
        self.0.info().name.clone()
    }

    /// Whether the adapter only imitates a GPU.
    pub fn is_software(&self) -> bool {
        !self.0.info().is_gpu
    }

    /// Verifies and times each operation, and hands `show` a row for it.
    pub async fn showcase(&self, show: &js_sys::Function) -> Result<(), JsValue> {
        for case in showcase::cases(&self.0) {
            deliver(show, &case.row(&self.0).await)?;
        }
        Ok(())
    }

    /// Verifies every kind of shader and some hard cases, and hands `show` a row for each.
    pub async fn check_shaders(&self, show: &js_sys::Function) -> Result<(), JsValue> {
        for check in checks::shaders(&self.0) {
            deliver(show, &check.row(&self.0).await)?;
        }
        steps::rows(&self.0).await.iter().try_for_each(|row| deliver(show, row))?;
        hard_cases::rows(&self.0).await.iter().try_for_each(|row| deliver(show, row))?;
        deliver(show, &limits::row().await)
    }

    /// Makes calls that must fail, and hands `show` a row with each one's error.
    pub async fn check_errors(&self, show: &js_sys::Function) -> Result<(), JsValue> {
        let rows = checks::errors(&self.0).await.map_err(JsError::from)?;
        rows.iter().try_for_each(|row| deliver(show, row))
    }
}

type Outcome = Result<(), Box<dyn std::error::Error>>;

/// A row of the table of checks.
fn verdict(name: &str, detail: &str, outcome: Outcome) -> Value {
    json!({ "name": name, "detail": detail, "failure": outcome.err().map(|error| error.to_string()) })
}

fn deliver(show: &js_sys::Function, row: &Value) -> Result<(), JsValue> {
    show.call1(&JsValue::NULL, &js_sys::JSON::parse(&row.to_string())?).map(drop)
}

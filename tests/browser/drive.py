"""Drives the example page in headless Chromium. `scripts/web test` builds the page and runs this."""

import argparse
import functools
import http.server
import re
import threading
from pathlib import Path

from playwright.sync_api import Browser, Page, sync_playwright

OFFLINE = [
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
SOFTWARE_WEBGPU = ["--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader"]
PATIENCE_MS = 600_000

# What the checks must reach, as it is spelt in their rows.
KINDS = """
    _gemm_ _softmax_ _logsoftmax_ _logsumexp_ _int4_ _w4a16_ _quantize_ _onepass_ _recompute_ _finalize_
    _narrow_ _tiled_ _dot4_ _stream_gemm_ _stream_w4a16_ RaggedRows MaskedRows RaggedK Shapes binding masked
    int6 nonlinear e4m3 RMSNorm rotary bias
""".split()

WITHOUT_WEBGPU = {
    "no-api": "delete Navigator.prototype.gpu",
    "no-adapter": "GPU.prototype.requestAdapter = async () => null",
}


class QuietHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, format: str, *args: object) -> None:
        pass


def visit(browser: Browser, url: str, screenshot: Path, prelude: str = "") -> Page:
    """Opens the page, and waits for its last word."""
    page = browser.new_page(viewport={"width": 1100, "height": 620})
    page.on("console", lambda message: print(f"console: {message.text}", flush=True))
    page.add_init_script(prelude)
    page.goto(url)
    try:
        page.wait_for_selector("#status:is(.passed, .failed)", timeout=PATIENCE_MS)
    finally:
        page.screenshot(path=screenshot, full_page=True)
    for row in page.locator("tbody tr, #status").all_inner_texts():
        print(" ".join(row.split()), flush=True)
    return page


def check_showcase(page: Page) -> None:
    assert page.inner_text("#status") == "All 4 passed."
    rows = page.locator("#showcase tbody tr").all_inner_texts()
    assert [bool(re.search(r"verified.* ms\s+[\d.]+ [MGT](FL)?OP/s", row)) for row in rows] == [True] * 4


def check_shaders(page: Page) -> None:
    assert page.get_attribute("#status", "class") == "passed", page.inner_text("#status")
    missing = [kind for kind in KINDS if kind not in page.inner_text("#checks")]
    assert not missing, f"no check reached {missing}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chromium", help="the browser's executable")
    parser.add_argument("site", type=Path, help="the built page")
    parser.add_argument("screenshots", type=Path, help="the folder to leave pictures in")
    arguments = parser.parse_args()
    pictures = arguments.screenshots

    handler = functools.partial(QuietHandler, directory=str(arguments.site))
    with (
        http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server,
        sync_playwright() as playwright,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        browser = playwright.chromium.launch(
            executable_path=arguments.chromium, args=OFFLINE + SOFTWARE_WEBGPU
        )
        for name, prelude in WITHOUT_WEBGPU.items():
            page = visit(browser, url, pictures / f"{name}.png", prelude)
            assert "offers no WebGPU" in page.inner_text("#status")
            assert "found no adapter" in page.inner_text("#status")
        check_showcase(visit(browser, url, pictures / "showcase.png"))
        check_shaders(visit(browser, f"{url}?checks", pictures / "checks.png"))
        server.shutdown()


if __name__ == "__main__":
    main()

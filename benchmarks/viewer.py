"""Time the viewer in headless Chromium: `python benchmarks/viewer.py RUN [--points N] [--query TEXT]`.

A delay lasts until the browser has drawn the result. A browser without a GPU takes seconds for each frame of a million
points, so there the points are sent, decoded and uploaded as always, but rasterised only to time one frame.
"""

import argparse
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import print_table
from playwright.sync_api import Page, sync_playwright

import quorum
from quorum.viewer import Viewer

FLAGS = "disable-quic no-first-run disable-background-networking disable-component-update disable-sync"
WINDOW = {"width": 1100, "height": 600}
PATIENCE_MS = 300_000
DRAWN = "() => new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"
RENDERER = """() => {
    const gl = document.createElement("canvas").getContext("webgl2");
    return gl.getParameter(gl.getExtension("WEBGL_debug_renderer_info").UNMASKED_RENDERER_WEBGL);
}"""
WATCH_POINTS = """const prototype = WebGL2RenderingContext.prototype, draw = prototype.drawArrays;
prototype.drawArrays = function (mode, ...rest) {
    if (mode === this.POINTS && window.skipPoints) return;
    if (mode === this.POINTS) window.began ??= performance.now();
    draw.call(this, mode, ...rest);
};"""
FRAME = """async () => {
    const gl = document.querySelector("canvas").getContext("webgl2");
    const finish = () => gl.readPixels(0, 0, 1, 1, gl.RGBA, gl.UNSIGNED_BYTE, new Uint8Array(4));
    finish();
    window.skipPoints = window.began = null;
    while (!window.began) await new Promise(done => setTimeout(done));  // an idle page still draws once a second
    finish();
    return (performance.now() - window.began) / 1000;
}"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--points", type=int, default=1_000_000, help="pixels to try; strays are dropped")
    parser.add_argument("--query", default="chair", help="something that the map has")
    options = parser.parse_args()
    run, rows = quorum.load(options.run), []

    @contextmanager
    def timed(name: str, page: Page | None = None) -> Iterator[None]:
        wall, processor = time.perf_counter(), time.process_time()
        yield
        if page:
            page.evaluate(DRAWN)
        rows.append([name, f"{time.perf_counter() - wall:.2f}", f"{time.process_time() - processor:.2f}"])

    with Viewer(0, points=options.points) as viewer, sync_playwright() as driver:
        with timed("Prepare the points and load the text model"):
            viewer.show(run)
            viewer.wait()
        flags = [f"--{flag}" for flag in (*FLAGS.split(), "enable-unsafe-swiftshader")]
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = browser.new_page(viewport=WINDOW)
        page.set_default_timeout(PATIENCE_MS)
        software = "SwiftShader" in (renderer := page.evaluate(RENDERER))
        page.add_init_script(f"window.skipPoints = {int(software)}; {WATCH_POINTS}")
        with timed("Load the page", page):
            page.goto(viewer.url)
            points = page.locator(".q-head span", has_text="points").locator("b").inner_text()
        page.add_style_tag(content=".mantine-Notification-root { display: none }")
        for mode in ("Field PCA", "Motion class"):
            page.get_by_role("combobox", name="Colour").dispatch_event("click")
            (option := page.get_by_role("option", name=mode)).wait_for()
            with timed(f"Recolour by {mode}", page):
                option.dispatch_event("click")
                page.locator(f'[data-mode="{mode}"]').wait_for(state="attached")
        with timed("Query, to the list and the heat", page):
            page.locator("input.mantine-TextInput-input:visible").fill(options.query)
            page.locator('[data-mode="Query"]').wait_for(state="attached")
        rows.append(["One frame with its points rasterised", f"{page.evaluate(FRAME):.2f}", ""])
        browser.close()
    caveat = " That is software, so the delays leave out rasterising the points." if software else ""
    print(f"{points} points of {len(run.map.members):,} voxels, in Chromium on {renderer}.{caveat}\n")
    print_table(["Step", "Delay, s", "Server's processor time, s"], rows)


if __name__ == "__main__":
    main()

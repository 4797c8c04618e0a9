import shutil
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cv2
import numpy as np
import pytest
import viser
from playwright.sync_api import expect, sync_playwright

from quorum.viewer import Viewer

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
FLAGS = "disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync"
CONNECT = """([url, protocol]) => new Promise(done => {
    const socket = new WebSocket(url, protocol);
    socket.onmessage = () => { done("read"); socket.close(); };
    socket.onerror = () => done("refused");
})"""
RED, HOT = ((180, 0, 0), (255, 50, 50)), ((150, 60, 0), (255, 245, 110))
BLUE = (0, 150, 190), (150, 230, 255)

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="no Chromium on PATH")


@pytest.fixture(scope="module")
def served(markup):
    with Viewer(0, markup, points=0) as viewer:
        yield viewer


@pytest.fixture(scope="module")
def page(served, gallery):
    expect.set_options(timeout=60_000)
    with sync_playwright() as driver:
        flags = [f"--{flag}" for flag in (*FLAGS.split(), "enable-unsafe-swiftshader")]
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=flags)
        page, errors, requests = browser.new_context(viewport={"width": 900, "height": 600}).new_page(), [], []
        page.set_default_timeout(60_000)
        page.on("pageerror", errors.append)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(served.url)
        page.add_style_tag(content=".mantine-Notification-root { display: none }")  # about software rendering
        expect(page.get_by_text("Waiting for the map")).to_be_visible()
        served.show(gallery)
        expect(page.get_by_text("Frame 0 at 0.00 s")).to_be_visible()
        yield page
        browser.close()
    assert not errors
    assert all(url.startswith((served.url, "blob:", "data:")) for url in requests)


def shows(page, colours, wanted=True, side=9):
    """Return whether the canvas comes to have, or to lack, a patch between two colours."""
    for _ in range(20):
        file = page.screenshot(clip=page.locator("canvas").first.bounding_box())
        picture = cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_COLOR_RGB)
        if cv2.erode(cv2.inRange(picture, *colours), np.ones((side, side))).any() == wanted:
            return True
    return False


def ask(page, text):
    page.locator("input.mantine-TextInput-input:visible").fill(text)


def colour_by(page, mode):
    page.get_by_role("combobox", name="Colour").click()
    page.get_by_role("option", name=mode).click()
    expect(page.locator(".q-legend")).to_have_attribute("data-mode", mode)


def test_the_page_shows_the_map_and_its_title_as_text(page, markup):
    expect(page.locator(".q-head h3")).to_have_text(markup)
    assert shows(page, RED)
    assert shows(page, BLUE, side=2)  # the path
    assert not page.locator(".tabler-icon-share").count()


def test_recolouring_sends_colours_alone(page, served, listen, gallery):
    def drain(socket):
        count = len(socket.recv(60))
        with suppress(TimeoutError):
            while True:
                count += len(socket.recv(1))
        return count

    with listen(served) as other:
        drain(other)
        colour_by(page, "Motion class")
        assert 3 <= drain(other) / len(gallery.map.members) < 6
    assert shows(page, RED, False)
    colour_by(page, "RGB")
    assert shows(page, RED)


def test_a_query_is_explained_listed_and_shown_as_heat(page):
    ask(page, "poster")
    expect(page.get_by_text('Understood as: objects like "poster"')).to_be_visible()
    expect(page.locator(".q-row b")).to_have_text(["1. poster"])
    assert shows(page, HOT)
    ask(page, "elephant")
    expect(page.get_by_text("Nothing in the map matches “elephant”.")).to_be_visible()
    expect(page.locator(".q-row")).to_have_count(0)
    assert shows(page, RED)


def test_a_user_s_text_is_never_markup(page, markup):
    ask(page, markup)
    expect(page.get_by_text(f"Nothing in the map matches “{markup}”.")).to_be_visible()
    ask(page, "what is moving")
    page.get_by_role("button", name=f"1. {markup}").click()
    expect(page.locator(".q-card h3")).to_contain_text(markup)
    assert not page.locator(".injected").count()


def test_the_timeline_moves_the_camera_and_the_movers(page, served, gallery):
    page.locator(".mantine-NumberInput-input:visible").fill("6")
    expect(page.get_by_text("Frame 6 at 0.60 s, shown by keyframe 5")).to_be_visible()
    np.testing.assert_allclose(served._server.scene.get_handle_by_name("/camera").position, gallery.poses[6, :3, 3])
    assert [mover.box.centre for mover in served._timeline.movers] == [pytest.approx((-0.2, 0.3, 1.4))]
    page.get_by_role("checkbox", name="Play").check()
    expect(page.get_by_text("Frame 6 at")).to_have_count(0)
    page.get_by_role("checkbox", name="Play").uncheck()


def test_a_click_on_the_map_opens_the_object_there(page):
    ask(page, "poster")
    page.get_by_role("button", name="1. poster").click()
    expect(page.locator(".q-card h3")).to_contain_text("poster")
    page.get_by_role("button", name="Look from this view").click()
    canvas = page.locator("canvas").first
    box = canvas.bounding_box()
    assert shows(page, HOT)
    for label, height in (("wall", 0.1), ("poster", 0.5)):
        page.mouse.click(box["x"] + box["width"] / 2, box["y"] + height * box["height"])
        expect(page.locator(".q-card h3")).to_contain_text(label)
    expect(page.get_by_alt_text("best view")).to_be_visible()


def test_the_attention_list_has_things_but_no_walls(page, markup):
    page.get_by_role("tab", name="Attention").click()
    expect(page.locator(".q-row:visible")).to_have_count(2)
    assert {text[3:] for text in page.locator(".q-row:visible b").all_inner_texts()} == {markup, "poster"}
    page.get_by_role("tab", name="Find").click()


def test_the_viewer_and_a_page_of_another_origin_cannot_reach_each_other(page, served):
    class Blank(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.send_header("Access-Control-Allow-Origin", "*")
            self.end_headers()

    socket = [served.url.replace("http", "ws"), f"viser-v{viser.__version__}"]
    with ThreadingHTTPServer(("127.0.0.1", 0), Blank) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        address, other = f"http://127.0.0.1:{site.server_port}", page.context.new_page()
        other.goto(address)
        assert (page.evaluate(CONNECT, socket), other.evaluate(CONNECT, socket)) == ("read", "refused")
        fetch = "url => fetch(url).then(() => true, () => false)"
        assert (page.evaluate(fetch, address), other.evaluate(fetch, address)) == (False, True)
        other.close()
        site.shutdown()

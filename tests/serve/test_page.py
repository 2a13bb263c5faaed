"""The page in headless Chromium, with a WAV file for a microphone."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from tiny import ENGLISH, FRENCH

from speechlm.audio import read_audio

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    read_audio(FRENCH, 48_000).save(microphone := tmp_path_factory.mktemp("page") / "microphone.wav")
    flags = ["--use-fake-ui-for-media-stream", "--use-fake-device-for-media-stream"]
    with sync_playwright() as playwright:
        flags.append(f"--use-file-for-fake-audio-capture={microphone}%noloop")
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=flags)


@pytest.fixture
def visit(browser):
    """Opens a server's page, which may raise no error and ask for nothing from elsewhere."""
    page, troubles = browser.new_page(), []
    page.on("pageerror", troubles.append)
    page.on("console", lambda note: "Content Security Policy" in note.text and troubles.append(note.text))

    def open_page(server):
        page.on("request", lambda request: server.url in request.url or troubles.append(request.url))
        page.goto(server.url)
        return page

    yield open_page
    page.close()
    assert not troubles


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def download(page, name):
    with page.expect_download() as saved:
        page.get_by_role("link", name=name).click()
    return Path(saved.value.path()).read_bytes()


def test_a_recording_is_translated_spoken_and_downloaded(real, visit):
    page = visit(real)
    press(page, "Swap the languages")
    press(page, "Record")
    expect(page.get_by_role("status")).to_contain_text("Recording")
    page.wait_for_timeout(4000)
    press(page, "Stop")
    expect(page.get_by_role("status")).to_contain_text("Done")
    expect(page.locator("#first")).to_contain_text("raisons")
    translation = page.locator("#second").inner_text()
    assert translation.split()[0] in download(page, "SRT").decode()
    assert read_audio(download(page, "Audio"), 16_000).seconds > 1
    assert page.locator("#player").evaluate("player => player.duration") > 1


def test_live_captions_grey_their_tentative_words(fake, visit):
    page = visit(fake)
    press(page, "Swap the languages")
    press(page, "Go live")
    expect(page.locator("#tentative")).to_contain_text("FR")
    colours = [page.locator(part).evaluate("e => getComputedStyle(e).color") for part in ("#committed", "#tentative")]
    assert colours[0] != colours[1]
    press(page, "Stop")
    expect(page.get_by_role("status")).to_have_text("Done.")
    expect(page.locator("#tentative")).to_be_empty()
    assert download(page, "Text").startswith(b"FR0") and fake.engine.batches[-1].tag.speaks


def test_a_dropped_file_is_answered_and_a_bad_one_explained(fake, visit):
    page = visit(fake)
    page.set_viewport_size({"width": 320, "height": 640})
    page.get_by_label("Transcribe").check()
    drop = """bytes => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([new Uint8Array(bytes)], "a-long-name".repeat(9) + ".opus"));
        document.dispatchEvent(new DragEvent("drop", { dataTransfer }));
    }"""
    page.evaluate(drop, list(ENGLISH.read_bytes()))
    expect(page.locator("#second")).to_contain_text("En0 en1")
    assert download(page, "VTT").startswith(b"WEBVTT")
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    page.set_input_files("#file", __file__)
    expect(page.get_by_role("alert")).to_contain_text("not a sound")


def test_the_keyboard_is_enough_and_markup_stays_text(start, visit):
    page = visit(start(api_key="secret"))
    expect(page.get_by_label("API key")).to_be_focused()
    page.keyboard.type("secret\n")
    expect(page.get_by_label("Speech to speech")).to_be_focused()
    for key in ["ArrowRight"] * 3 + ["Tab"] * 4:
        page.keyboard.press(key)
    page.keyboard.type("<b>bold</b>")
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#second")).to_have_text("<B>BOLD</B>")

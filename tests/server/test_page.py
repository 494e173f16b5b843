"""The chat page, in headless Chromium."""

import dataclasses
import json

import pytest
from playwright.sync_api import expect, sync_playwright
from starlette.responses import HTMLResponse

from chatling import Bot
from chatling.server.app import make_app
from chatling.server.responses import MAX_BODY
from tests.conftest import find_program, make_chat
from tests.server.test_api import COMPLETIONS, HOURS, near_miss, serve_app  # noqa: F401

pytestmark = pytest.mark.needs_program("chromium")

QUIET = "disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync"
MARKUP = "<img src=x onerror=alert(1)><b>bold</b> &amp;"
PHONE = {"viewport": {"width": 390, "height": 720}, "is_mobile": True, "has_touch": True}
FRAMES = "() => new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def bot(shop_directory):
    files = Bot.from_pretrained(shop_directory).files
    sampling = dataclasses.replace(files.sampling, temperature=0.35)
    return Bot(dataclasses.replace(files, fallback=MARKUP, sampling=sampling))


@pytest.fixture(scope="module")
def address(bot):
    with serve_app(make_app(bot, "<i>shop</i>")) as address:
        yield address


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=find_program("chromium"), args=[f"--{flag}" for flag in QUIET.split()]
        )


@pytest.fixture
def page(browser, address, request):
    """The loaded page. It must raise no error, break no rule of its policy, and fetch nothing from elsewhere."""
    page, faults = browser.new_page(**getattr(request, "param", {})), []
    page.on("pageerror", lambda error: faults.append(error.message))
    page.on("console", lambda line: "Failed to load resource" in line.text or faults.append(line.text))
    page.on("request", lambda request: request.url.startswith(address) or faults.append(request.url))
    page.goto(address)
    expect(page.locator("#temperature-value")).not_to_be_empty()
    yield page
    page.close()
    assert not faults


on_a_phone = pytest.mark.parametrize("page", [PHONE], indirect=True, ids=["phone"])


def submit_message(page, text):
    page.get_by_label("Message").fill(text)
    page.get_by_role("button", name="Send").click()


def mock_reply(page, tokens, times=1):
    """Have the next replies consist of these tokens, which no small bot could be relied on to say."""

    def chunk(delta, entries, finish_reason=None):
        choice = {"delta": delta, "logprobs": {"content": entries}, "finish_reason": finish_reason}
        return json.dumps({"choices": [choice], "confidence": 0.9, "declined": False, "suggestions": []})

    entries = [{"token": token, "logprob": -0.1} for token in tokens]
    chunks = [chunk({"content": entry["token"]}, [entry | {"top_logprobs": [entry]}]) for entry in entries]
    body = "".join(f"data: {data}\n\n" for data in [*chunks, chunk({}, [], "stop"), "[DONE]"])
    page.route(f"**{COMPLETIONS}", lambda route: route.fulfill(body=body), times=times)


def send_and_wait(page, text):
    """Send a message and wait for the reply. Returns what the page asked of the server."""
    before = page.locator("article").count()
    with page.expect_request(f"**{COMPLETIONS}") as sent:
        submit_message(page, text)
    expect(page.locator(".reply:not([aria-busy])")).to_have_count(before + 1)
    expect(page.get_by_role("button", name="Send")).to_be_enabled()
    return sent.value.post_data_json


def test_a_conversation(page, bot):
    expect(page.get_by_label("Message")).to_be_focused()
    expect(page.get_by_label("Temperature")).to_have_value("0.35")
    assert "temperature" not in send_and_wait(page, "when do you open")
    expect(page.locator(".text")).to_have_text(HOURS)
    expect(page.locator(".verdict")).to_have_text(f"Confidence {bot.reply('when do you open').confidence:.0%}")

    page.get_by_label("Temperature").press("Home")
    sent = send_and_wait(page, "menu")
    assert (sent["messages"], sent["temperature"]) == (make_chat("when do you open", HOURS, "menu"), 0)
    assert page.locator(".text").last.inner_text() == "Two kinds:\n- rye\n- spelt"

    page.get_by_role("button", name="New conversation").press("Enter")
    expect(page.get_by_text("Say hello")).to_be_visible()
    page.keyboard.press("Enter")  # nothing to send_request
    page.keyboard.press("Shift+Enter")
    expect(page.get_by_label("Message")).to_have_value("\n")
    assert send_and_wait(page, "几点开门")["messages"] == make_chat("几点开门")
    expect(page.locator(".text")).to_have_text("我们早上九点开门。")


def test_tokens_and_their_alternatives(page, bot):
    *pieces, _end = bot.stream("when do you open")
    send_and_wait(page, "when do you open")
    tokens, rows = page.locator(".token"), page.locator(".alternatives li")
    expect(tokens.first).to_be_hidden()
    page.get_by_role("switch", name="Show tokens").press("Space")
    expect(page.locator(".text")).to_be_hidden()
    assert tokens.all_text_contents() == [piece.text.lstrip() or " " for piece in pieces]
    shades = tokens.evaluate_all("all => all.map(token => parseFloat(token.style.getPropertyValue('--probability')))")
    assert shades == pytest.approx([100 * piece.probabilities[piece.token] for piece in pieces], abs=0.06)

    tokens.first.click()
    page.keyboard.press("ArrowRight")
    expect(tokens.nth(1)).to_be_focused()
    best = [bot.tokenizer.piece(token) for token in (-pieces[1].probabilities).argsort()[:5]]
    shown = [text.removesuffix(" ✓") for text in rows.locator("code").all_text_contents()]
    assert shown == [text.replace(" ", "·").replace("\n", "↵") for text in best]
    expect(page.locator(".chosen code")).to_have_text("·open ✓")
    page.keyboard.press("Escape")
    expect(page.locator(".alternatives")).to_be_hidden()
    page.keyboard.press("Tab")
    expect(page.get_by_label("Message")).to_be_focused()


def test_text_stays_text(page):
    send_and_wait(page, MARKUP)
    page.get_by_role("switch").check()
    expect(page.locator("h1")).to_have_text("<i>shop</i>")
    expect(page.locator(".question")).to_have_text(MARKUP)
    expect(page.locator(".text")).to_have_text(MARKUP)
    expect(page.locator(".text")).to_be_visible()  # the fallback line has no tokens to show instead
    expect(page.locator(".verdict")).to_contain_text("too unsure")
    assert page.locator("#log img, #log b, h1 i").count() == 0


def test_a_phone_in_light_and_dark(page):
    page.set_viewport_size({"width": 320, "height": 568})
    page.get_by_role("switch").check()
    for text in ("x" * 300, "when do you open"):
        send_and_wait(page, text)
    page.locator(".token").last.click()
    for part in ("html", "main"):
        assert page.locator(part).evaluate("part => part.scrollWidth") <= 320
    for control in ("#new", "#send", "#temperature", "#show-tokens", ".tokens >> nth=-1", ".alternatives"):
        expect(page.locator(control)).to_be_in_viewport(ratio=0.99)
    for scheme, background in [("light", "rgb(247, 246, 242)"), ("dark", "rgb(19, 24, 23)")]:
        page.emulate_media(color_scheme=scheme)
        expect(page.locator("body")).to_have_css("background-color", background)


def test_a_failure_is_shown_and_the_message_kept(page):
    message = page.get_by_label("Message")
    message.fill("long " * (MAX_BODY // 5) + "end")
    message.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("shorter messages")
    assert message.input_value().endswith("long end")

    page.route(f"**{COMPLETIONS}", lambda route: route.abort(), times=1)
    message.fill("hello")
    message.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("Cannot reach the bot")
    expect(message).to_have_value("hello")
    assert send_and_wait(page, "hello")["messages"] == make_chat("hello")
    expect(page.get_by_role("alert", include_hidden=True)).to_be_empty()


def test_a_new_conversation_drops_the_reply_on_its_way(page):
    page.route(f"**{COMPLETIONS}", lambda route: None, times=1)  # never answered
    page.get_by_label("Message").fill("hello")
    with page.expect_request(f"**{COMPLETIONS}"):
        page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Stop")).to_be_visible()
    page.get_by_role("button", name="New conversation").click()
    assert send_and_wait(page, "bye")["messages"] == make_chat("bye")
    expect(page.locator(".question")).to_have_text(["bye"])


def test_taught_questions_are_offered_as_buttons(page, bot, near_miss):  # noqa: F811
    offers = page.locator(".offer:visible")
    expect(offers).to_have_text(bot.questions[:4])
    offers.first.click()
    expect(page.locator(".text")).to_have_text(bot.reply(bot.questions[0]).text)
    expect(offers).to_have_count(0)
    send_and_wait(page, "zzxq vvkj")
    expect(offers).to_have_text(bot.questions[:4])
    send_and_wait(page, near_miss)
    suggestions = bot.reply(near_miss).suggestions
    expect(offers).to_have_text(suggestions)
    offers.last.press("Enter")
    expect(page.locator(".question").last).to_have_text(suggestions[-1])
    expect(page.locator(".text").last).to_have_text(bot.reply(suggestions[-1]).text)


def test_the_slash_commands(page):
    notice, questions = page.get_by_role("status"), page.locator(".question")
    submit_message(page, "/undo")
    expect(page.get_by_role("alert")).to_have_text("Nothing has been said yet.")
    submit_message(page, "/Help")
    expect(notice).to_contain_text("/reset")
    for text in ("when do you open", "zzxq vvkj", "//zzxq"):
        send_and_wait(page, text)
    expect(questions.last).to_have_text("/zzxq")
    submit_message(page, "/undo")
    expect(questions).to_have_count(2)

    with page.expect_download() as download:
        submit_message(page, "/save")
    assert json.loads(download.value.path().read_text()) == {"messages": make_chat("when do you open", HOURS)}
    expect(notice).to_contain_text("less the 1")

    with page.expect_request(f"**{COMPLETIONS}") as sent:
        submit_message(page, "/retry")
    assert sent.value.post_data_json["messages"] == make_chat("when do you open", HOURS, "zzxq vvkj")
    for command, said in [("/teach Hello", "owner"), ("/quit", "close"), ("/nosuch", "no /nosuch command")]:
        submit_message(page, command)
        expect(page.locator("footer")).to_contain_text(said)
    submit_message(page, "/reset")
    assert send_and_wait(page, "bye")["messages"] == make_chat("bye")


def test_a_reload_keeps_the_conversation_and_the_draft(page):
    send_and_wait(page, "when do you open")
    tokens = page.locator(".token").all_text_contents()
    page.get_by_label("Message").fill("and on")
    page.reload()
    expect(page.get_by_label("Message")).to_have_value("and on")
    assert page.locator(".token").all_text_contents() == tokens
    assert send_and_wait(page, "bye")["messages"] == make_chat("when do you open", HOURS, "bye")


@on_a_phone
def test_the_conversation_stays_at_its_end(page):
    def is_at_end():
        page.evaluate(FRAMES)
        return page.locator("main").evaluate("main => main.scrollHeight - main.clientHeight - main.scrollTop < 2")

    mock_reply(page, [" word"] * 90, times=3)
    for _ in range(3):
        send_and_wait(page, "go on")
    message = page.get_by_label("Message")
    one_line = message.bounding_box()["height"]
    message.fill("\n".join("six lines"[:6]))
    assert is_at_end() and message.bounding_box()["height"] > 3 * one_line
    expect(message).to_have_css("field-sizing", "fixed")  # which is all that many browsers know
    for width, height in [(390, 400), (720, 390), (390, 720)]:  # a keyboard, and turning the phone and back
        page.set_viewport_size({"width": width, "height": height})
        assert is_at_end()
    page.get_by_role("switch").check()
    assert is_at_end()

    # Within one frame, the browser scrolls up because something went, and then more arrives.
    page.locator("article").last.evaluate("""article => {
        article.hidden = true;
        article.offsetHeight;
        article.hidden = false;
        article.after(article.cloneNode(true));
    }""")
    assert is_at_end()

    # An iPhone's keyboard leaves the layout as it is, and only tells the visual viewport.
    page.evaluate("""() => {
        Object.defineProperty(visualViewport, "height", { value: 400 });
        visualViewport.dispatchEvent(new Event("resize"));
    }""")
    assert is_at_end() and page.locator("footer").evaluate("footer => footer.getBoundingClientRect().bottom") == 400

    page.locator("main").evaluate("main => main.scrollTop = 0")
    assert not is_at_end()
    message.fill("")
    assert not is_at_end()
    send_and_wait(page, "hello")
    assert is_at_end()


@on_a_phone
def test_touch(page):
    message = page.get_by_label("Message")
    message.tap()
    message.evaluate("message => message.onblur = () => window.blurred = true")
    page.keyboard.type("zzxq\nvvkj")
    expect(message).to_have_value("zzxq\nvvkj")
    page.get_by_role("button", name="Send").tap()
    expect(page.locator("#log .offer")).to_have_count(4)
    assert not page.evaluate("window.blurred")  # which would put the keyboard away
    targets = page.locator("button:visible, textarea, #temperature, #settings > label").all()
    boxes = [target.bounding_box() for target in targets]
    assert len(boxes) == 9 and all(min(box["width"], box["height"]) >= 44 for box in boxes)


def test_a_server_that_hangs_can_be_stopped_and_is_given_up_on(page):
    message = page.get_by_label("Message")
    page.clock.install()
    page.route(f"**{COMPLETIONS}", lambda route: None, times=2)  # never answered
    with page.expect_request(f"**{COMPLETIONS}"):
        submit_message(page, "hello")
    page.get_by_role("button", name="Stop").click()
    expect(message).to_have_value("hello")
    expect(page.locator("article")).to_have_count(0)

    with page.expect_request(f"**{COMPLETIONS}"):
        message.press("Enter")
    page.clock.fast_forward(31_000)
    expect(page.get_by_role("alert")).to_contain_text("not answering")
    expect(message).to_have_value("hello")
    assert send_and_wait(page, "hello")["messages"] == make_chat("hello")


def test_a_proxys_error_page_is_put_in_plain_words(page):
    for status, said in [(502, "not available just now (error 502)"), (429, "too many"), (200, "other than the bot")]:
        page.route("**/v1/*", lambda route, _, status=status: route.fulfill(status=status, body="<html>"), times=1)
        submit_message(page, "hello")
        expect(page.get_by_role("alert")).to_contain_text(said)


def test_a_restart_with_another_bot_and_a_log_shows(browser, bot, tmp_path):
    running = make_app(bot, "first")

    async def restartable(scope, receive, send):
        await running(scope, receive, send)

    with serve_app(restartable) as address, browser.new_page() as page:
        page.goto(address)
        send_and_wait(page, "hello")
        expect(page.locator("#logged")).to_be_hidden()
        running = make_app(bot, "second", log=tmp_path / "questions.log")
        submit_message(page, "when do you open")
        expect(page.get_by_role("alert")).to_contain_text("send yours again")
        expect(page.locator("h1")).to_have_text("second")
        expect(page.locator("#logged")).to_be_visible()
        assert not (tmp_path / "questions.log").read_bytes()
        assert send_and_wait(page, "when do you open")["messages"] == make_chat("when do you open")


def test_an_early_token_of_a_long_reply(page):
    page.set_viewport_size({"width": 390, "height": 720})
    page.get_by_role("switch").check()
    mock_reply(page, [" word"] * 400)
    send_and_wait(page, "go on")
    token, main = page.locator(".token").nth(3), page.locator("main")
    token.click()
    page.evaluate(FRAMES)
    expect(page.locator(".alternatives")).to_be_in_viewport(ratio=0.99)
    expect(token).to_be_in_viewport(ratio=0.99)

    top = main.evaluate("main => main.scrollTop")
    page.evaluate("addEventListener('keydown', event => window.scrolls = !event.defaultPrevented)")
    page.keyboard.press("Space")
    assert (page.evaluate("window.scrolls"), main.evaluate("main => main.scrollTop")) == (False, top)


def test_english_inside_arabic_keeps_its_order(page):
    page.get_by_role("switch").check()
    mock_reply(page, ["نحن", " في", " New", " York", " اليوم"])
    send_and_wait(page, "أين أنتم")
    tokens = page.locator(".token").all()
    from_the_left = sorted(tokens, key=lambda token: token.bounding_box()["x"])
    assert [token.text_content() for token in from_the_left] == ["اليوم", "New", "York", "في", "نحن"]
    tokens[0].click()
    page.keyboard.press("ArrowLeft")
    expect(tokens[1]).to_be_focused()


def test_another_site_can_neither_read_nor_make_the_bot_work(browser, address, bot, monkeypatch):
    asked, stream = [], bot.stream
    monkeypatch.setattr(bot, "stream", lambda *given, **options: asked.append(given) or stream(*given, **options))
    post = {"method": "POST", "body": '{"messages": [{"role": "user", "content": "hello"}]}'}
    attempt = "([url, options]) => fetch(url, options).then(response => response.text()).catch(() => '')"
    with serve_app(HTMLResponse("<p>Another site")) as elsewhere, browser.new_page() as page:
        page.goto(elsewhere)
        for path, options in [("/v1/models", {}), (COMPLETIONS, post), (COMPLETIONS, post | {"mode": "no-cors"})]:
            assert page.evaluate(attempt, [address + path, options]) == ""
        assert not asked
        page.goto(address)
        assert "bakery" in page.evaluate(attempt, [address + COMPLETIONS, post])
        assert len(asked) == 1

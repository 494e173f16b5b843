"""The bot on another site, in headless Chromium: the bubble, a real nginx, and the loop from a visitor to the owner."""

import json
import re
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import pytest
from playwright.sync_api import expect
from starlette.responses import HTMLResponse

from chatling import Bot
from chatling.server.app import make_app
from tests.conftest import ROOT, copy_bot, find_program, run_cli
from tests.server.test_api import COMPLETIONS, HOURS, serve_app
from tests.server.test_page import PHONE, browser, pytestmark, submit_message  # noqa: F401


class Site:
    """Somebody's web site, with styles that would spoil the bubble if they reached it."""

    script = ""

    async def __call__(self, scope, receive, send):
        style = "<style>button, iframe, svg { display: none !important }</style>"
        page = f"<!doctype html><meta name=viewport content='width=device-width'>{self.script}{style}<h1>The bakery"
        await HTMLResponse(page)(scope, receive, send)


@contextmanager
def run_process(*command, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def open_bubble(page):
    page.get_by_role("button", name="Chat with shop").click()
    chat = page.frame_locator("iframe")
    expect(chat.locator("h1")).to_have_text("shop")
    return chat


def test_a_visitor_is_declined_the_owner_reviews_and_the_visitor_is_answered(browser, shop_directory, tmp_path):  # noqa: F811
    directory, log = copy_bot(shop_directory, tmp_path / "shop"), tmp_path / "questions.log"
    question, answer = "Any gluten-free muffins?", "Only on Saturdays."
    site = Site()
    with ExitStack() as stack:
        origin = stack.enter_context(serve_app(site)).replace("127.0.0.1", "localhost")
        flags = ["--port", 0, "--allow-origin", origin, "--log", log]
        serve = run_process(
            sys.executable, "-m", "chatling", "serve", directory, *flags, stdout=subprocess.PIPE, cwd=ROOT
        )
        server = stack.enter_context(serve)
        _address, site.script = server.stdout.readline(), server.stdout.readline().decode()

        page = stack.enter_context(browser.new_page())
        page.goto(origin)
        chat = open_bubble(page)
        expect(chat.get_by_text("Messages are saved")).to_be_visible()
        expect(chat.get_by_label("Message")).to_be_focused()
        submit_message(chat, question)
        expect(chat.locator(".declined")).to_be_visible()
        for owners in ("Temperature", "Show tokens", "Confidence"):
            expect(chat.get_by_text(owners).filter(visible=True)).to_have_count(0)

        review = run_cli("review", directory, log, stdin=f"w\n{answer}\n")
        assert review.returncode == 0 and question in review.stdout and "Learnt 1 of 1" in review.stderr

        page.goto(f"{origin}/another-page")
        chat = open_bubble(page)
        submit_message(chat, question)
        expect(chat.locator(".text").nth(1)).to_have_text(answer)
        submit_message(chat, "when do you open")
        expect(chat.locator(".text").nth(2)).to_have_text(HOURS)
        assert [json.loads(line)["declined"] for line in log.read_text().splitlines()] == [True, False, False]

        page.keyboard.press("Escape")
        expect(page.locator("iframe")).to_be_hidden()
        expect(page.get_by_role("button", name="Chat with shop")).to_be_focused()


def test_only_the_allowed_site_shows_the_chat_and_calls_the_api(browser, shop_directory):  # noqa: F811
    site = Site()
    call = """url => fetch(url, {
        method: "POST",
        headers: { "Content-Type": "application/json", Authorization: "Bearer unused" },
        body: '{"messages": [{"role": "user", "content": "when do you open"}]}',
    }).then(response => response.text()).catch(() => "")"""
    with ExitStack() as stack:
        allowed, other = stack.enter_context(serve_app(site)), stack.enter_context(serve_app(site))
        address = stack.enter_context(
            serve_app(make_app(Bot.from_pretrained(shop_directory), "shop", origins=[allowed]))
        )
        site.script = f'<script src="{address}/embed.js"></script>'
        page = stack.enter_context(browser.new_page(**PHONE))
        page.goto(allowed)
        assert HOURS in page.evaluate(call, address + COMPLETIONS)
        chat = open_bubble(page)
        assert page.locator("iframe").bounding_box() == {"x": 0, "y": 0, **PHONE["viewport"]}
        chat.get_by_role("button", name="Close the chat").tap()
        expect(page.locator("iframe")).to_be_hidden()

        with page.expect_console_message(lambda line: f"--allow-origin {other}" in line.text):
            page.goto(other)
        expect(page.get_by_role("button")).to_have_count(0)
        assert page.evaluate(call, address + COMPLETIONS) == ""
        with page.expect_console_message(lambda line: "frame-ancestors" in line.text):
            page.set_content(f'<iframe src="{address}"></iframe>')


@contextmanager
def run_nginx(directory, upstream, name):
    """The configuration in the docs, on a free port and with a certificate of its own. Yields the port."""
    key, certificate = directory / "privkey.pem", directory / "fullchain.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    [documented] = re.findall(r"```nginx\n(.*?)```", (ROOT / "docs/website.md").read_text(encoding="utf-8"), re.DOTALL)
    ours = {
        "/etc/letsencrypt/live/bot.example.org": directory,
        "bot.example.org": name,
        "listen 443": f"listen 127.0.0.1:{port}",
        "http://127.0.0.1:8000": upstream,
    }
    for old, new in ours.items():
        documented = documented.replace(old, str(new))
    scratch = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    main = "daemon off; master_process off; pid nginx.pid; error_log stderr; events {}"
    (directory / "nginx.conf").write_text(f"{main} http {{ access_log off; {scratch} {documented} }}")
    with run_process(find_program("nginx"), "-e", "stderr", "-p", directory, "-c", "nginx.conf") as process:
        while not (directory / "nginx.pid").exists():  # which it writes once it listens
            assert process.poll() is None
            time.sleep(0.02)
        yield port


@pytest.mark.needs_program("nginx")
@pytest.mark.needs_program("openssl")
def test_behind_nginx(browser, shop_directory, tmp_path):  # noqa: F811
    name, site, clients = "bot.localhost", Site(), []  # to Chromium, any name under localhost is this computer
    with ExitStack() as stack, ExitStack() as bot_server:
        origin = stack.enter_context(serve_app(site))
        app = make_app(Bot.from_pretrained(shop_directory), "shop", host_names=[name], origins=[origin])

        async def watched(scope, receive, send):
            clients.append(scope["client"][0])
            await app(scope, receive, send)

        port = stack.enter_context(run_nginx(tmp_path, bot_server.enter_context(serve_app(watched)), name))
        site.script = f'<script src="https://{name}:{port}/embed.js" defer></script>'
        page = stack.enter_context(browser.new_page(ignore_https_errors=True))
        page.goto(origin)
        chat = open_bubble(page)
        submit_message(chat, "when do you open")
        expect(chat.locator(".text")).to_have_text(HOURS)

        page.set_extra_http_headers({"X-Forwarded-For": "192.0.2.7"})  # a visitor cannot pass for another
        for query, is_owners in [("?view=owner", True), ("", False)]:
            page.goto(f"https://{name}:{port}/{query}")
            expect(page.locator("h1")).to_have_text("shop")
            expect(page.get_by_label("Temperature")).to_be_visible(visible=is_owners)
        assert set(clients) == {"127.0.0.1"}

        bot_server.close()
        submit_message(page, "hello")
        expect(page.get_by_role("alert")).to_contain_text("error 502")

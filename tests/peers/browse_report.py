"""Uses a report by keyboard alone. Arguments: the page, markup that is in its names, and an address."""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

report, markup, address = sys.argv[1:]
url = Path(report).as_uri()

with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", complaints.append)
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(url)
    keys, commands = page.keyboard, page.locator("#timeline .command")

    def tab_to(target):
        for _ in range(400):
            if target.evaluate("it => it === document.activeElement"):
                return
            keys.press("Tab")
        raise AssertionError(f"Tab never reaches {target}")

    def search(words):
        keys.press("/")
        keys.press("Control+A")
        keys.press("Backspace")
        keys.type(words)

    expect(page.locator("#verdict")).to_contain_text("Intact and complete")
    expect(page.locator("#findings h3").first).to_contain_text("credential-then-connection")
    expect(page.locator("#hosts")).to_contain_text(address)
    for section in ["findings", "timeline", "files"]:
        expect(page.locator(f"#{section}")).to_contain_text(f"{markup}/script>")

    # From a finding to its tree.
    tab_to(page.locator("#findings .link").first)
    keys.press("Enter")
    expect(page.locator(".command[open] .tree")).to_contain_text("/usr/bin/curl")
    expect(page.locator(".command[open] .touch", has_text="ssh-credential")).to_contain_text("id_rsa")

    tab_to(page.locator("#timeline > .list > .more"))
    keys.press("Enter")
    expect(commands).to_have_count(154)

    search("TOUCH '<!--")
    expect(commands).to_have_count(1)
    tab_to(commands.locator("summary"))
    keys.press("Enter")
    expect(page.locator(".command[open] .tree")).to_contain_text(f"{markup}/script>")

    search("")
    tab_to(page.locator("#network"))
    keys.press("Space")
    expect(commands).to_have_count(1)
    expect(commands).to_contain_text("curl")

    assert page.locator("img").count() == 0 and page.locator("script").count() == 3
    assert page.title().startswith("Witness")
    assert requests == [url] and not complaints, (requests, complaints)

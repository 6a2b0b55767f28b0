#!/usr/bin/env python3
"""Use the console in headless Chromium: a steward's round, a model edit, a rollback, and a look at every page.

Each check has a sample project and a console of its own, and reads its outcome back through the command line. A script
error, a broken rule of the Content-Security-Policy or a request to anywhere but that console fails it.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from random import Random
from string import ascii_lowercase
from typing import Any

from playwright.sync_api import Browser, Locator, Page, expect, sync_playwright

WIDE, NARROW = 1360, 380
MOST_TABS = 120
MEMBERS, TWINS = 300, 40


@dataclass
class Project:
    binary: Path
    folder: Path
    screenshots: Path | None

    def call(self, *arguments: str) -> Any:
        command = [str(self.binary), *arguments, "--lake", "lake", "--json"]
        return json.loads(subprocess.check_output(command, cwd=self.folder))

    def sql(self, query: str) -> list[tuple[Any, ...]]:
        return [tuple(row.values()) for row in self.call("sql", query)]

    def run_sample(self) -> None:
        self.call("init", ".")
        self.call("run", "pipelines/retail.yaml")

    def resolve_twins(self) -> None:
        """One source has some members twice. It may link a record only once, so each such pair waits for review."""
        random, names = Random(1), ["id", "first", "last", "street", "town"]
        rows = [["".join(random.choices(ascii_lowercase, k=9)) for _ in names] for _ in range(MEMBERS)]
        rows += [[key + "2", first, last + "x", *rest] for key, first, last, *rest in rows[:TWINS]]
        (self.folder / "members.csv").write_text("".join(",".join(row) + "\n" for row in [names, *rows]))
        attributes = [{"name": name, "type": "character"} for name in names]
        hub = {"id": "id", "sources": {"club": {}}, "resolve": {}}
        (self.folder / "member.json").write_text(json.dumps({"entity": "member", "attributes": attributes, "hub": hub}))
        self.call("load", "member.json", "members.csv", "--source", "club")
        self.call("golden", "resolve", "member.json")

    def stage_members(self) -> None:
        (self.folder / "joining.csv").write_text("id,first,last\nj1,Ada,King\nj2,Bob,Ray\n,Cy,Day\n")
        self.call("load", "member", "joining.csv", "--source", "club", "--stage", "spring")


@contextmanager
def console(browser: Browser, project: Project) -> Iterator[Page]:
    """A page that has been let into a new console."""
    command = [str(project.binary), "serve", "--lake", "lake", "--json"]
    server = subprocess.Popen(command, cwd=project.folder, stdout=subprocess.PIPE)
    try:
        assert server.stdout
        told, faults = json.loads(server.stdout.readline()), list[str]()
        with browser.new_context(viewport={"width": WIDE, "height": 800}) as context:
            page, own = context.new_page(), (f"http://127.0.0.1:{told['port']}/", project.folder.as_uri())
            page.on("pageerror", lambda error: faults.append(str(error)))
            page.on("console", lambda message: faults.append(message.text) if message.type == "error" else None)
            page.on("request", lambda request: None if request.url.startswith(own) else faults.append(request.url))
            page.goto(told["url"])
            assert told["token"] not in page.url
            yield page
        assert not faults, faults
    finally:
        server.terminate()
        server.wait()


def reach(page: Page, target: Locator) -> None:
    """Presses Tab until the target has the focus, and checks that this can be seen."""
    expect(target).to_be_visible()
    page.wait_for_load_state()
    for _ in range(MOST_TABS):
        if target.evaluate("element => element === document.activeElement"):
            expect(target).to_have_css("outline-style", "solid")
            expect(target).to_be_in_viewport()
            return
        page.keyboard.press("Tab")
    raise AssertionError(f"the keyboard does not reach {target}")


def press(page: Page, role: Any, name: str) -> None:
    """Follows the first link, or presses the first button, of a name, by keyboard."""
    reach(page, page.get_by_role(role, name=name).first)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def a_stewards_round_by_keyboard(page: Page, project: Project) -> None:
    project.run_sample()
    press(page, "link", "Quarantine")
    press(page, "link", "customer")
    page.keyboard.press("/")
    with page.expect_navigation():
        page.keyboard.type("dry FORK\n")
    expect(page.locator("tbody tr")).to_have_count(1)
    reach(page, page.locator("tbody").get_by_role("link", name="Possible duplicate"))
    page.keyboard.press("Enter")

    name, postcode = (page.locator("tr", has=page.get_by_label(field, exact=True)) for field in ("name", "postcode"))
    expect(name.get_by_role("textbox")).to_have_value("Dry Fork Outfiters")
    expect(name.locator("td.different")).to_have_text("Dry Fork Outfitters")
    expect(name.locator("mark")).to_have_text("t")
    expect(postcode.locator("td.same")).to_have_text("94128")
    expect(page.get_by_role("row", name="name_and_postcode")).to_contain_text("Matches")

    reach(page, page.get_by_label("Reason"))
    page.keyboard.type("one shop, two accounts\n")
    expect(page.get_by_label("Reason")).to_have_value("one shop, two accounts")
    press(page, "button", "Match to record 4")
    expect(page.get_by_role("status")).to_contain_text("Matched 1 entry")
    press(page, "link", "See golden record 4")
    expect(page.get_by_role("columnheader", name="webshop W6")).to_be_visible()
    expect(page.locator("td.golden", has_text="555-0194")).to_contain_text("webshop")
    expect(page.get_by_role("row", name="quarantine match")).to_contain_text("555-0104 → 555-0194")
    assert project.sql("SELECT _golden_id FROM links.customer WHERE id = 'W6'") == [(4,)]
    done = project.sql("SELECT step, reason FROM ledger.batches WHERE kind = 'steward'")
    assert done == [("quarantine match", "one shop, two accounts")], done


def a_correction_a_bulk_rejection_and_its_undoing(page: Page, project: Project) -> None:
    project.run_sample()
    page.get_by_role("link", name="Quarantine").first.click()
    page.get_by_role("row", name="'two' is not an integer").get_by_role("link").click()
    page.get_by_label("quantity").fill("2")
    page.get_by_role("button", name="Resubmit").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Validation rule")
    assert project.sql("SELECT quantity FROM orders WHERE order_id = 1009") == [(2,)]

    page.locator(".crumbs").get_by_role("link", name="orders").click()
    page.get_by_label("Causes").get_by_role("link", name="Field format error").click()
    expect(page.get_by_role("button", name="Reject")).to_be_disabled()
    page.get_by_label("Select this page").check()
    page.get_by_role("button", name="Reject").click()
    expect(page.get_by_role("status")).to_contain_text("Rejected 2 entries")
    assert project.sql("SELECT count(*) FROM quarantine.orders") == [(5,)]

    page.get_by_role("link", name="Undo").click()
    expect(page.get_by_role("row", name="quarantine.orders")).to_contain_text("+2")
    assert project.sql("SELECT count(*) FROM quarantine.orders") == [(5,)]
    page.get_by_role("button", name="Roll back").click()
    expect(page.get_by_role("status")).to_contain_text("Rolled back")
    assert project.sql("SELECT count(*) FROM quarantine.orders") == [(7,)]


def a_review_of_doubtful_pairs(page: Page, project: Project) -> None:
    project.resolve_twins()
    queue = project.sql("SELECT golden_id_a, golden_id_b FROM review.member ORDER BY _review_id")
    assert len(queue) == TWINS, queue
    press(page, "link", "Review")
    press(page, "link", "Why?")
    expect(page.get_by_role("row", name="In all")).to_be_visible()
    page.go_back()

    first = page.get_by_role("region").first
    ids = re.findall(r"\d+", first.get_attribute("aria-label") or "")
    expect(first.locator("mark")).to_have_count(2)
    reach(page, first.get_by_role("button", name="Merge"))
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_contain_text(f"Merged 1 pair. See golden record {ids[0]}")
    assert project.sql(f"SELECT count(*) FROM links.member WHERE _golden_id = {ids[0]}") == [(2,)]

    page.get_by_role("link", name="Next").click()
    expect(page.locator(".pager")).to_contain_text(f"11 to 20 of {TWINS - 1}")
    page.get_by_label("Select this page").check()
    page.get_by_role("button", name="Keep selected apart").click()
    expect(page.get_by_role("status")).to_contain_text("Kept apart 10 pairs")
    assert project.sql("SELECT count(*) FROM review.member") == [(TWINS - 11,)]
    assert project.sql("SELECT count(*) FROM golden.member") == [(MEMBERS + TWINS - 1,)]


def a_staging_area_committed_by_keyboard(page: Page, project: Project) -> None:
    project.resolve_twins()
    project.stage_members()
    press(page, "link", "Staging")
    press(page, "link", "spring")
    press(page, "link", "Created")
    expect(page.locator("tbody tr")).to_have_count(2)
    press(page, "button", "Commit all 3")
    look_at(page, project, "commit")
    assert project.sql("SELECT count(*) FROM staged.member") == [(3,)]
    press(page, "button", "Commit 3 entities")
    expect(page.get_by_role("alert")).to_contain_text("1 row went to quarantine as PARSE_FAILURE")
    assert project.sql("SELECT count(*) FROM golden.member") == [(MEMBERS + TWINS + 2,)]


def a_model_edit_by_keyboard(page: Page, project: Project) -> None:
    project.run_sample()
    before = project.call("model", "show", "orders")
    press(page, "link", "Models")
    press(page, "link", "orders")
    status, quantity = page.get_by_role("status"), page.locator(".attribute").nth(6)
    expect(status).to_contain_text("No changes")

    rule = quantity.get_by_label("Validate")
    reach(page, rule)
    page.keyboard.press("Control+A")
    page.keyboard.type("quantty > 1")
    expect(quantity.locator(".remark")).to_contain_text("did you mean quantity?")
    expect(rule).to_have_attribute("aria-invalid", "true")
    page.keyboard.press("Control+A")
    page.keyboard.type("several: quantity > 1")
    expect(page.locator("#findings")).to_contain_text("breaks the rule several (quantity > 1) when")
    expect(quantity.locator(".remark")).to_have_count(0)

    reach(page, page.get_by_role("button", name="Add attribute"))
    page.keyboard.type("\nis_heavy")
    page.keyboard.press("Tab")
    page.keyboard.type("boolean")
    added = page.locator(".attribute").last
    reach(page, added.get_by_role("button", name="More"))
    page.keyboard.press("Enter")
    reach(page, added.get_by_label("Derive"))
    page.keyboard.type("weight_kg > 10")
    reach(page, added.get_by_role("button", name="Move up"))
    page.keyboard.press("Enter")
    expect(page.locator("#findings ins").last).to_contain_text("weight_kg > 10")
    expect(page.get_by_role("columnheader", name="is_heavy")).to_be_attached()
    expect(status).to_contain_text("2 changes")

    with page.expect_download() as download:
        page.get_by_role("button", name="Download").press("Enter")
    assert download.value.suggested_filename == "orders.yaml"
    download.value.save_as(project.folder / "downloaded.yaml")
    press(page, "button", "Push as version 2")
    expect(page.get_by_role("status").first).to_contain_text("Pushed orders as version 2")
    before["attributes"][6]["validate"] = {"several": "quantity > 1"}
    before["attributes"].insert(9, {"name": "is_heavy", "type": "boolean", "derive": "weight_kg > 10"})
    pushed = project.call("model", "show", "orders")
    assert pushed == before, pushed
    assert project.call("model", "diff", "orders", "downloaded.yaml")["changes"] == []


def a_query_by_keyboard(page: Page, project: Project) -> None:
    project.run_sample()
    press(page, "link", "SQL")
    expect(page.get_by_label("Query")).to_be_focused()
    page.keyboard.type("SELECT '<img src=x>' AS `<b>`,\n  count(*) AS n FROM stores")
    page.keyboard.press("Control+Enter")
    expect(page.locator("table").locator("th, td")).to_have_text(["<b>", "n", "<img src=x>", "4"])


def look_at(page: Page, project: Project, name: str) -> None:
    """The page must fit a wide and a narrow window, and each of its controls must have a name."""
    for width in (WIDE, NARROW):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width, f"{name} overflows {width} pixels"
        if project.screenshots:
            page.screenshot(path=project.screenshots / f"{name}-{width}.png", full_page=True)
    nameless = re.findall(
        r"- (?:link|button|textbox|checkbox|combobox|searchbox)(?! \").*", page.locator("body").aria_snapshot()
    )
    assert not nameless, f"{name} has {nameless}"


def every_page_empty_and_full(page: Page, project: Project) -> None:
    root = page.url
    for state, least in (("empty", 9), ("full", 18)):
        queue, seen = [root], set[str]()
        while queue:
            address = queue.pop()
            kind = re.sub(r"\d+", "N", address.removeprefix(root).split("?")[0]).replace("/", "-")
            if kind not in seen and kind != "-report":
                seen.add(kind)
                page.goto(address)
                look_at(page, project, state + kind)
                queue += page.locator("a[href^='/']").evaluate_all(
                    "links => links.map(link => location.origin + link.getAttribute('href'))"
                )
        assert len(seen) >= least, seen
        project.call("report", "--output", "report.html")
        page.goto((project.folder / "report.html").as_uri())
        look_at(page, project, state + "-report")
        if state == "empty":
            project.run_sample()
            project.resolve_twins()
            project.stage_members()


CHECKS: list[Callable[[Page, Project], None]] = [
    a_stewards_round_by_keyboard,
    a_correction_a_bulk_rejection_and_its_undoing,
    a_review_of_doubtful_pairs,
    a_staging_area_committed_by_keyboard,
    a_model_edit_by_keyboard,
    a_query_by_keyboard,
    every_page_empty_and_full,
]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--browser", default=shutil.which("chromium"), required=not shutil.which("chromium"))
    parser.add_argument("--screenshots", type=Path, help="a folder for a picture of each page, wide and narrow")
    parser.add_argument("--only", default="", help="run the checks whose names hold this")
    arguments, failures = parser.parse_args(), 0
    checks = [check for check in CHECKS if arguments.only in check.__name__]
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=arguments.browser) as browser:
        for check in checks:
            with tempfile.TemporaryDirectory() as folder:
                project = Project(arguments.binary.resolve(), Path(folder), arguments.screenshots)
                try:
                    with console(browser, project) as page:
                        check(page, project)
                    print(f"ok      {check.__name__}")
                except Exception:  # noqa: BLE001 - one failure must not hide the other checks
                    failures += 1
                    print(f"FAILED  {check.__name__}\n{traceback.format_exc()}")
    return int(failures > 0 or not checks)


if __name__ == "__main__":
    sys.exit(main())

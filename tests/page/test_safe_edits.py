"""No edit is lost, and none is made by accident."""

import json

import pytest

from somatlas import Atlas, TreeAtlas


@pytest.fixture
def page(visit, penguins):
    return visit(penguins.to_html())


def rename(page, k, name):
    page.click(f"#rename-{k}")
    page.keyboard.type(f"{name}\n")


def headings(page):
    return page.locator(".cluster h3").all_inner_texts()


def focused(page):
    return page.evaluate("document.activeElement.id")


def reload(page):
    page.reload()
    page.wait_for_selector("body[aria-busy=false]")


def test_edits_outlast_the_slider_a_reload_and_a_reset(page, visit, save, penguins, penguins_csv):
    opening = headings(page)
    for k, name in enumerate("ABC"):
        rename(page, k, name)
    page.fill("#count", "2")
    assert len({*"ABC"} & {*headings(page)}) == 2  # the clusters that stay whole keep their names
    reload(page)
    assert len(headings(page)) == 4
    edits = json.loads(save(page, "#save-edits").read_text())
    page.click("#reset-edits")
    assert headings(page) == opening
    reload(page)
    page.click("#undo")
    page.fill("#count", "1")
    assert headings(page) == [*"ABC"]
    page.keyboard.press("Control+z")
    assert headings(page) == ["A", "B", opening[2]]

    again = visit(Atlas(**penguins.get_params() | {"edits": edits}).fit(penguins_csv).to_html())
    assert len(headings(again)) == 4
    again.fill("#count", "1")
    assert headings(again) == [*"ABC"]


def test_the_verdict_is_marked_as_the_runs_while_other_clusters_are_shown(page):
    assert page.get_attribute("#run-count option", "value") == page.input_value("#count")
    page.press("#count", "ArrowRight")
    assert page.inner_text("#effect") == "The verdict at the top is on the run's 3 clusters."
    page.press("#count", "ArrowLeft")
    assert not page.text_content("#effect")


def test_unmerging_gives_the_names_back_also_in_the_next_page(page, visit, save, penguins, penguins_csv):
    rename(page, 0, "A"), rename(page, 2, "C")
    before = headings(page)
    page.select_option("#merge-2", "0")
    assert (headings(page)[0], focused(page)) == ("C + A", "rename-0")
    edited = Atlas(**penguins.get_params() | {"edits": save(page, "#save-edits")}).fit(penguins_csv)
    for open_page in (lambda: page, lambda: visit(edited.to_html())):  # in turn, as a new window takes the keyboard
        own = open_page()
        own.press("#split-0", "Enter")
        own.wait_for_selector("#split-0", state="detached")
        assert headings(own) == before
        assert focused(own)


def test_keys_step_through_a_menu_and_only_enter_chooses(page):
    page.focus("#merge-0")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Tab")
    assert (len(headings(page)), page.input_value("#merge-0")) == (3, "")
    page.focus("#merge-0")
    page.keyboard.press("2")
    assert page.is_hidden("#edits")
    page.keyboard.press("Enter")
    assert page.inner_text("#effect").startswith("Merged 0 with 2.")


def test_the_click_that_ends_a_renaming_counts(page, save):
    page.click("#rename-0")
    page.keyboard.type("A")
    page.click("#rename-1")
    page.keyboard.type("B")
    saved = json.loads(save(page, "#save-edits").read_text())
    assert [cluster["name"] for cluster in saved["clusters"]] == ["A", "B", ""]
    page.click("#rename-2")
    page.keyboard.type("C")
    page.click("#select-2")
    assert page.inner_text("#selection-title").endswith("C")
    page.focus("#clear")
    page.keyboard.press("Enter")
    assert focused(page)


def test_a_tree_keeps_its_edits_and_its_words_stay_true(visit, penguins_csv):
    atlas = TreeAtlas(3, columns=["species", "bill_length_mm"]).fit(penguins_csv)
    chinstraps = atlas.rows_.filter(species="Chinstrap")["som_cluster"][0]
    page, leaf = visit(atlas.to_html()), f"[data-cluster='{chinstraps}'] title"
    before = page.text_content(leaf)
    page.click("#row-table tbody button")  # an Adelie
    page.focus("#teach")
    page.keyboard.press("ArrowDown")
    assert page.is_hidden("#edits")
    page.select_option("#teach", str(chinstraps))
    after = page.text_content(leaf)
    assert after != before
    assert "always" not in after
    assert "100% Chinstrap" not in after
    reload(page)
    assert page.text_content(leaf) == after
    page.click("#undo")
    reload(page)
    assert page.text_content(leaf) == before
    page.click("#redo")
    assert page.text_content(leaf) == after

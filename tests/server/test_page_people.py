"""Several people on one server, the token, and leaving while something is under way."""

import numpy as np
from playwright.sync_api import expect

from gis_engine.server.access import Access
from tests.server.browser import draw, press, seen, settled, shows, visit
from tests.server.serving import HEIGHT, WIDTH, ToyEngine, eventually, line, movie, serving

SIZE = HEIGHT, WIDTH


def rows(labels):
    return {int(i): np.unique(np.nonzero(labels == i)[0]).tolist() for i in np.unique(labels[labels > 0])}


def test_two_people_on_one_video(new_person, client):
    ann, bob, video = new_person(), new_person(), client.add()
    ann.clock.install()
    for person in ann, bob:
        visit(person, client, video)
    # Each marks a first object before seeing the other's.
    for person, y in (ann, 5), (bob, 20):
        draw(person, SIZE, [(4, y), (40, y)], release=False)
    for person in ann, bob:
        person.mouse.up()
        settled(person)
    assert rows(client.labels(video, 0)) == {1: [5], 2: [20]}

    # Ann has been idle for a while when Bob adds an object and propagates.
    ann.clock.fast_forward(60_000)
    press(bob, "n")
    draw(bob, SIZE, [(4, 30), (40, 30)])
    press(bob, "Enter")
    expect(ann.locator("#effort")).to_contain_text("1 round")
    assert rows(np.ptp(seen(ann, SIZE), axis=2) > 20) == {1: [5, 20, 30]}

    ann.reload()
    shows(ann, 0)
    press(ann, "Control+z")
    expect(ann.locator("#toasts")).to_contain_text("Undid scribble and its round: Object 1, frame 0.")
    assert rows(client.labels(video, 11)) == {2: [20], 3: [30]}
    expect(ann.locator("[data-action=undo]")).to_be_disabled()
    press(ann, "Control+y")
    settled(ann)
    assert rows(client.labels(video, 11)) == {1: [5], 2: [20], 3: [30]}

    # Bob builds on Ann's object, so her undo would take his work with it.
    expect(bob.locator("#object-count")).to_have_text("3")
    bob.get_by_role("button", name="Object 1", exact=True).click()
    draw(bob, SIZE, [(4, 6), (40, 6)])
    expect(ann.locator("[data-action=undo]")).to_contain_text("changed by someone else")
    press(ann, "Control+z")
    expect(ann.locator("#toasts")).to_contain_text("someone else has changed object 1")
    assert rows(client.labels(video, 0))[1] == [5, 6]

    # Her next stroke must not bring back the object that he removes.
    press(bob, "Delete")
    expect(ann.locator("#objects .selected")).to_contain_text("New object")
    draw(ann, SIZE, [(4, 40), (40, 40)])
    settled(ann)
    assert rows(client.labels(video, 0)) == {2: [20], 3: [30], 4: [40]}

    ann.clock.fast_forward(60_000)
    bob.get_by_role("link", name="All videos").click()
    bob.once("dialog", lambda dialog: dialog.accept())
    bob.get_by_role("button", name="Delete").click()
    expect(ann.locator("#toasts")).to_have_text("Someone has deleted clip.mkv, with its masks.")
    expect(ann.locator("#library")).to_be_visible()
    client.add(name="new.mkv")
    expect(ann.locator("#videos strong")).to_have_text("new.mkv")


def test_a_round_outlasts_the_editor_and_a_reload_asks_first(page, tmp_path):
    with serving(tmp_path, engine := ToyEngine()) as client:
        client.annotate(video := client.add(), 0, line(1, 5))
        visit(page, client, video)
        with engine.held_at(4):
            page.click("#propagate")
            shows(page, 3)
            page.get_by_role("link", name="All videos").click()
            expect(page.locator("#toasts")).to_contain_text("The round on clip.mkv goes on")
            with page.expect_event("dialog") as asked:
                page.once("dialog", lambda dialog: dialog.dismiss())
                page.evaluate("setTimeout(() => location.reload())")
            assert asked.value.type == "beforeunload"
        eventually(lambda: client.state(video)["rounds"] == 1)
        assert rows(client.labels(video, 11)) == {1: [5]}


def test_a_wrong_token_is_explained_and_any_right_one_works_in_a_link(new_person, tmp_path):
    with serving(tmp_path, access=Access(token := "a+secret/for+this=test")) as client:
        client.headers["Authorization"] = f"Bearer {token}"
        link = f"{client.base_url}#video={client.add(movie(3)).split('/')[-1]}"
        (page := new_person()).goto(link)
        expect(page.locator("#token")).to_be_focused()
        expect(page.locator("#token-error")).to_be_hidden()
        page.keyboard.type("wrong")
        press(page, "Enter")
        expect(page.locator("#token-error")).to_contain_text("wrong")
        press(page, "Escape")
        page.fill("#token", token)
        press(page, "Enter")
        shows(page, 0)

        (page := new_person()).goto(f"{link}&token={token}")
        shows(page, 0)
        assert "secret" not in page.url

"""The console, in Chromium."""

import codecs
import csv
import json
import re
import subprocess
import sys

import numpy as np
import pytest
from playwright.sync_api import expect

import slicewise as sw
from slicewise_service.operations.registry import OPERATIONS
from tests.support.processes import Deployment, require_executable, wait_until

UNSAFE_FILE_NAME = "<img src=x> it's $(b).csv"
X, Y = [[0, 0], [1, 2], [3, 1]], [[4, 4], [5, 1]]
TWO_FILES = {"a.csv": "x,y\n0,0\n1,2\n", "b.csv": "x,y\n4,4\n5,1\n"}
DROP_SCRIPT = """files => {
    const dataTransfer = new DataTransfer();
    for (const name in files) dataTransfer.items.add(new File([files[name]], name));
    document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""


@pytest.fixture
def drop_files(service, page, tmp_path):
    def dispatch_drop(files, task=None):
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        expect(page.locator("#task")).to_be_visible()
        page.evaluate(DROP_SCRIPT, files)
        expect(page.get_by_text("uploading…")).to_have_count(0)
        if task:
            page.locator("#task").select_option(task)

    page.goto(service.url)
    return dispatch_drop


def get_field(page, name):
    return page.get_by_label(name, exact=True)


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def open_section(page, name):
    page.get_by_role("navigation").get_by_role("link", name=name).click()


def download_bytes(page, text):
    with page.expect_download() as event:
        click_button(page, text)
    return event.value.path().read_bytes()


def download_rows(page, text="Download CSV"):
    return list(csv.DictReader(download_bytes(page, text).decode("utf-8-sig").splitlines()))


def run_snippets(page, directory):
    require_executable("curl")
    page.get_by_text("Equivalent code").click()
    for language, interpreter in (("Python", sys.executable), ("curl", "bash")):
        click_button(page, language)
        click_button(page, "Copy")
        expect(page.get_by_role("button", name="Copied")).to_be_visible()
        code = page.evaluate("navigator.clipboard.readText()")
        yield subprocess.check_output([interpreter, "-c", code], cwd=directory, text=True)


def test_distance_is_explained_and_has_runnable_snippets(service, page, drop_files, tmp_path):
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.reload()
    first = "cell,x,y\n1001,0,0\n1002,1,2\n1003,3,1\n"
    drop_files({"a.csv": first, UNSAFE_FILE_NAME: "Y;X\n4,000;4\n1;5\n"})
    expect(page.locator("#files .error")).to_contain_text("decimal mark or a thousands separator")
    expect(page.locator("#run")).to_be_disabled()
    expect(page.locator("#blocker")).to_contain_text(f"{UNSAFE_FILE_NAME} could not be read")
    get_field(page, "decimal").select_option("comma")
    expect(page.locator("#pairing td")).to_have_text(["a.csv", "x, y", UNSAFE_FILE_NAME, "X, Y"])
    click_button(page, "Run")
    expected = sw.distance(X, Y).distance.item()
    answer = (
        f"between a.csv and {UNSAFE_FILE_NAME} is {expected:.4g} in the unit of the columns x, y"
    )
    expect(page.locator("#answer")).to_contain_text(answer)
    expect(page.locator("#result")).to_contain_text(
        "only the error from using 256 random directions"
    )
    expect(page.locator("#plot")).to_have_js_property("naturalWidth", 960)
    assert json.loads(download_bytes(page, "Download JSON"))["distance"] == pytest.approx(expected)
    svg = service.http.get(f"/v1/{page.url.partition('#/')[2]}/plot?format=svg").text
    assert "a.csv" in svg
    for output in run_snippets(page, tmp_path):
        assert f"{expected:.10f}"[:8] in output
    click_button(page, "Test whether they differ")
    expect(page.locator("#answer")).to_contain_text(
        "There is no clear evidence that a.csv and <img"
    )
    assert all(url.removeprefix("blob:").startswith(service.url) for url in requested_urls)


def test_run_is_blocked_until_both_files_are_uploaded(page, drop_files):
    drop_files({"a.csv": "x\n0\n"})
    expect(page.locator("#blocker")).to_have_text("Add a file for “Second sample”.")
    routes = []
    page.route("**/v1/datasets?*", lambda route: routes.append(route))
    page.evaluate(DROP_SCRIPT, {"b.csv": "x\n1\n"})
    expect(page.locator("#blocker")).to_have_text("b.csv is still uploading.")
    expect(page.locator("#run")).to_be_disabled()
    wait_until(lambda: page.wait_for_timeout(1) or routes)[0].continue_()
    expect(page.locator("#run")).to_be_enabled()


def test_files_of_one_name_stay_distinct(page, drop_files, tmp_path):
    drop_files({"a.csv": "x\n0\n"})
    drop_files({"a.csv": "x\n2.5\n"})
    click_button(page, "Run")
    expect(page.locator("#answer")).to_contain_text("between a.csv and a (2).csv is 2.5")
    for output in run_snippets(page, tmp_path):
        assert re.search(r'distance(=|":)2\.5', output)


def test_globe_files_and_options_carry_over_to_another_task(page, drop_files):
    drop_files({"a.csv": "Lon,Lat\n179,10\n178,20\n", "b.csv": "latitude,longitude\n10,-179\n"})
    expect(get_field(page, "Space")).to_have_value("globe")
    get_field(page, "First sample").select_option(label="b.csv")
    expect(page.locator("#pairing")).to_contain_text("Two inputs are the same file")
    get_field(page, "Second sample").select_option(label="a.csv")
    page.get_by_text("More options").click()
    get_field(page, "Order p").fill("1")
    page.locator("#task").select_option("two-sample-test")
    page.reload()
    expect(page.locator("#section-options")).to_have_text("More options (Order p = 1)")
    click_button(page, "Run")
    expected = sw.two_sample_test(
        [[10, -179]], [[10, 179], [20, 178]], space=sw.Sphere("lat_lon"), p=1
    )
    expect(page.locator("#result")).to_contain_text(f"{expected.statistic:.4g} turns of the globe")
    expect(page.locator("#request dd")).to_contain_text(["b.csv", "a.csv", "sphere, lat_lon", "1"])


def test_partly_shared_columns_are_paired_only_on_request(page, drop_files):
    drop_files({"a.csv": "x,y\n0,0\n", "b.csv": "y,z\n3,3\n"})
    expect(page.locator("#blocker")).to_contain_text("share only some column names")
    page.get_by_label("Pair the columns by position").check()
    click_button(page, "Run")
    expect(page.locator("#answer")).to_contain_text("is 3 in the unit")


def test_flow_survives_a_reload_and_an_outage_and_keeps_its_playback(service, page, drop_files):
    page.set_viewport_size({"width": 360, "height": 700})
    drop_files(TWO_FILES, "flow")
    get_field(page, "Steps").fill("500000")
    click_button(page, "Run")
    expect(page.locator("#plot")).to_be_visible()
    page.reload()
    expect(page.locator("#status")).to_contain_text(re.compile("running, .* left"))
    page.route("**/v1/**", lambda route: route.abort())
    click_button(page, "Cancel")
    expect(page.locator("#outage")).to_be_visible()
    page.reload()
    job_path = f"/v1/{page.url.partition('#/')[2]}"
    assert service.http.get(job_path).json()["state"] in ("queued", "running")
    page.unroute("**/v1/**")
    expect(page.locator("#status")).to_contain_text("cancelled")
    expect(page.locator("#outage")).to_be_hidden()
    assert service.http.get(job_path).json()["state"] == "cancelled"
    points = sorted([float(row["x"]), float(row["y"])] for row in download_rows(page))
    np.testing.assert_allclose(points, Y, atol=1e-3)

    click_button(page, "Play")
    expect(page.locator("#animation")).to_be_in_viewport()
    images = set()
    for frame in ("0", "10", "20", "39"):
        get_field(page, "Frame").fill(frame)
        images.add(page.evaluate("document.getElementById('animation').toDataURL()"))
    assert len(images) == 4
    expect(page.locator("#play")).to_have_text("Play")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_plan_and_pairs_have_their_own_views(page, drop_files):
    drop_files(TWO_FILES, "plan")
    click_button(page, "Run")
    expect(page.locator("#result")).to_contain_text(
        "no plan can cost less than 19.5"
    )  # (26 + 13) / 2
    click_button(page, "Play")
    expect(page.locator("#animation")).to_have_js_property("height", 416)
    open_section(page, "Analyze")
    click_button(page, "Remove all")
    drop_files({"old.csv": "site,v\nA,0\nB,0\n", "new.csv": "site,v\nA,1\nB,7\n"}, "compare-pairs")
    click_button(page, "Run")
    expect(page.locator("#result")).to_contain_text("The farthest pair is B, at 7")


def test_search_and_classification_show_escaped_texts(page, drop_files):
    news = "text,topic,year\n<img src=x> cat,<b>pets</b>,2023\n@bank,=1+1,2024\n"
    drop_files(
        {"news.csv": news, "words.csv": "word,a,b\ncat,9,1\ndog,8,3\nbank,0,5\n"},
        "create-collection",
    )
    page.get_by_role("group", name="Document metadata").get_by_label("year").check()
    page.get_by_text("More options").click()
    get_field(page, "Embeddings").select_option(label="words.csv")
    click_button(page, "Run")
    click_button(page, "Search it")
    expect(get_field(page, "Collection").locator("option:checked")).to_contain_text("news.csv")
    get_field(page, "Queries").fill("a dog\nthe")
    click_button(page, "Run")
    expect(page.locator("#result .notice")).to_contain_text("“the” was skipped")
    expect(page.locator(".hits li").first).to_contain_text(
        re.compile("<img src=x> cat.*<b>pets</b>.*year: 2023.*dog → cat")
    )
    row = download_rows(page)[1]
    assert (row["label"], row["metadata.year"], row["text"]) == ("'=1+1", "2024", "'@bank")
    page.locator(".hits a").first.click()
    expect(page.locator(".document")).to_have_text("<img src=x> cat")
    page.get_by_role("link", name="Open the collection").click()
    click_button(page, "Classify")
    get_field(page, "Filter").fill('{"year": {"gt": 2023}}')
    click_button(page, "Run")
    expect(page.locator("#queries h2").first).to_have_text("=1+1")


def test_cohort_with_a_sample_sheet(page, drop_files):
    files = {f"s{index}.csv": f"v\n{index}\n{index + 0.5}\n" for index in range(5)}
    rows = "".join(f"S{index},{'αβ'[index > 2]},{'fm'[index % 2]}\n" for index in range(5))
    drop_files(files | {"sheet.csv": f"sample,arm,sex\n{rows}"}, "cohort")
    click_button(page, "Run")
    expect(page.locator("#error")).to_contain_text("sheet.csv: “Column of groups” must name")
    expect(get_field(page, "Column of groups")).to_be_focused()
    get_field(page, "Column of groups").select_option("arm")
    click_button(page, "Run")
    expect(page.locator("#plot")).to_be_visible()
    assert download_bytes(page, "Download CSV").startswith(codecs.BOM_UTF8)
    rows = download_rows(page)
    assert [row["group"] for row in rows] == [*"αααββ"]
    assert [abs(float(row["map_1"])) for row in rows] == pytest.approx([2, 1, 0, 1, 2], abs=1e-6)
    points = [
        (row["group"], float(row["v"])) for row in download_rows(page, "Download barycenters")
    ]
    assert points == [("α", 1), ("α", 1.5), ("β", 3.5), ("β", 4)]


def test_table_of_histograms_needs_no_choices(page, drop_files):
    drop_files({"ages.csv": "town,0,10,20\nA,1,0,0\nB,0,0,1\n"}, "distance-matrix")
    click_button(page, "Run")
    expect(page.locator("#table tr").nth(1).locator("td")).to_have_text(["A", "0", "20"])


def test_every_task_has_a_form_and_an_error_names_its_file_and_control(page, drop_files):
    drop_files({"a.csv": "x,w\n1,2\n3,1\n", "b.csv": "x,w\n1,2\n3,-1\n"})
    for name in OPERATIONS:
        page.locator("#task").select_option(name)
        expect(page.locator("form.two-columns")).to_contain_text(OPERATIONS[name].summary)
    page.locator("#task").select_option("distance-matrix")
    for control in get_field(page, "Weights").all():
        control.select_option("w")
    click_button(page, "Run")
    expect(page.locator("#error")).to_contain_text("b.csv: “Weights”, row 2")
    expect(get_field(page, "Weights").last).to_be_focused()
    page.get_by_text("More options").click()
    get_field(page, "Directions").fill("-1")
    page.get_by_text("More options").click()
    click_button(page, "Run")
    expect(page.locator("#error")).to_contain_text("“Directions”")
    expect(get_field(page, "Directions")).to_be_focused()


def test_drift_names_its_column_and_only_suitable_models_are_offered(page, drop_files):
    rows = "\n".join(f"{index * 7 % 10},{'ab'[index % 3 > 0]}" for index in range(90))
    drop_files(
        {"old.csv": f"size,plan\n{rows}", "new.csv": f"size,plan\n{rows.replace('b', 'c')}"},
        "fit-reference",
    )
    click_button(page, "Run")
    click_button(page, "Check new data for drift")
    expect(get_field(page, "Model").locator("option:checked")).to_contain_text("old.csv")
    click_button(page, "Run")
    expect(page.locator("#answer")).to_have_text("new.csv has drifted from the reference, in plan.")
    open_section(page, "Analyze")
    page.locator("#task").select_option("model-sample")
    expect(get_field(page, "Model")).not_to_contain_text("old.csv")
    open_section(page, "Models")
    page.get_by_role("link", name="old.csv").first.click()
    model_url = page.url
    page.once("dialog", lambda dialog: dialog.accept())
    click_button(page, "Delete old.csv")
    expect(page.locator("h1")).to_have_text("Models")
    page.goto(model_url)
    expect(page.locator("h1")).to_have_text("Not found")


def test_stored_file_is_listed_and_used_with_the_keyboard_alone(service, page, drop_files):
    for name, content in {"first.csv": "0\n", "second.csv": "4\n"}.items():
        service.http.post(f"/v1/datasets?name={name}&keep_seconds=7200", content=content)

    def activate_control(name):
        script = "document.activeElement.ariaLabel ?? document.activeElement.textContent"
        wait_until(lambda: page.keyboard.press("Tab") or page.evaluate(script) == name)
        page.keyboard.press("Enter")

    for name in ("first.csv", "second.csv"):
        activate_control("Files")
        expect(page.locator("#list tr", has_text=name)).to_contain_text("expires in 2 hours")
        activate_control(f"Use {name}")
        expect(page.locator("#files")).to_contain_text(name)
    activate_control("Run")
    expect(page.locator("#answer")).to_contain_text("between first.csv and second.csv is 4")
    expect(page.locator("h1")).to_be_focused()
    activate_control("Jobs")
    expect(page.locator("#list")).to_contain_text("first.csv, second.csv")


def test_api_key_is_requested_until_valid_and_sign_out_forgets_it(page, tmp_path):
    with Deployment(tmp_path, api_keys="lab:secret", workers=0) as deployment:
        page.goto(deployment.url)
        page.locator("#api-key").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.locator("#api-key-error")).to_be_visible()
        page.locator("#api-key").fill("secret")
        page.keyboard.press("Enter")
        files = [{"name": name, "mimeType": "text/csv", "buffer": b"1\n2\n"} for name in TWO_FILES]
        page.locator("#file-input").set_input_files(files)
        click_button(page, "Run")
        expect(page.locator("#snippet")).to_contain_text("SLICEWISE_API_KEY")
        assert "secret" not in page.content()
        click_button(page, "Sign out")
        expect(page.locator("#api-key")).to_be_visible()
        assert page.evaluate("localStorage.length + sessionStorage.length") == 0
        page.close()

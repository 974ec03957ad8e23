import re

from playwright.sync_api import expect

from slicewise_service.operations.registry import OPERATIONS


def test_docs_page_runs_example_without_external_requests(service, page):
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto(f"{service.url}/docs")
    page.get_by_text(OPERATIONS["distance"].summary).click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text('"distance": 2.7')
    assert all(url.startswith((service.url, "data:")) for url in requested_urls)


def test_every_openapi_reference_resolves(service):
    response = service.http.get("/openapi.json")
    schema_names = set(re.findall(r'"\$ref":"#/components/schemas/([^"]+)"', response.text))
    assert {"DistanceRequest", "PackedArray", "Job", "Problem"} <= schema_names
    assert schema_names <= response.json()["components"]["schemas"].keys()

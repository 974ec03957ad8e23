"""Search and classify news articles through a running service.

    python examples/documents.py FILE [--url http://127.0.0.1:8000]

FILE is a CSV file with the columns `text` and `topic`, such as BBCSport (D. Greene and
P. Cunningham, 2006). Every fourth article is held out.
"""

import argparse
import csv
import os
import sys
from pathlib import Path
from typing import Any

import httpx


def post_request(client: httpx.Client, path: str, **request: Any) -> Any:
    response = client.post(path, json=request)
    while response.status_code in (202, 409):  # the request became a job, which is unfinished
        path = f"{response.headers['location']}/result" if response.is_success else path
        response = client.get(path)
    if response.is_error:
        sys.exit(response.json()["detail"])
    return response.json()


def get_title(document: dict[str, Any]) -> str:
    return document["text"].partition("\n")[0][:70]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--url", default="http://127.0.0.1:8000", help="URL of the service")
    arguments = parser.parse_args()
    with arguments.file.open(newline="", encoding="utf-8-sig") as file:
        rows = enumerate(csv.DictReader(file))
        articles = [{"id": k, "text": row["text"], "label": row["topic"]} for k, row in rows]
    test_articles = articles[::4]
    train_articles = [article for article in articles if article["id"] % 4]

    headers = {"Prefer": "wait=60"}
    if api_key := os.environ.get("SLICEWISE_API_KEY"):
        headers["Authorization"] = f"Bearer {api_key}"
    with httpx.Client(base_url=arguments.url, headers=headers, timeout=90) as client:
        collection = post_request(client, "/v1/collections", documents=train_articles)
        path = f"/v1/collections/{collection['id']}"
        query = test_articles[0]
        result = post_request(client, f"{path}/search", queries=[query], k=3, matches=True)
        print("Nearest to:", get_title(query))
        for hit in result["results"][0]:
            word_pairs = [
                f"{match['query_word']} → {match['word']}"
                for match in hit["matches"]
                if match["distance"]
            ]
            print(f"  {hit['score']:.3f} {get_title(hit)}: {', '.join(word_pairs[:3])}")
        result = post_request(client, f"{path}/evaluate", documents=test_articles)
        accuracy, k = result["accuracy"], result["k"]
        print(f"{accuracy:.1%} of {len(test_articles)} articles are classified correctly (k = {k})")
        client.delete(path)


if __name__ == "__main__":
    main()

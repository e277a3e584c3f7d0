"""Benchmarks of an OpenAPI import, and of the start of a command after it."""

import json
from collections.abc import Iterator
from pathlib import Path

from harness import AGENT, Workspace, measure_median

OPERATION_COUNT = 1000
DESCRIPTION = "A sentence of the usual length that says what this value means to the API."
Json = dict[str, object]


def build_parameters(location: str, *names: str) -> list[Json]:
    """Return a string parameter in `location` for each of `names`."""
    common = {"in": location, "required": location == "path", "description": DESCRIPTION}
    return [{"name": name, "schema": {"type": "string"}, **common} for name in names]


def generate_document() -> Json:
    """Return a document with five operations for each resource, which has 16 properties."""
    paths: Json = {}
    schemas: Json = {}
    for index in range(OPERATION_COUNT // 5):
        name = f"Item{index}"
        properties = {
            f"field_{index}_{number}": {"type": kind, "description": DESCRIPTION}
            for number, kind in enumerate(["string", "integer", "boolean", "string"] * 4)
        }
        schemas[name] = {"type": "object", "properties": properties}
        schema = {"$ref": f"#/components/schemas/{name}"}
        payload = {"description": name, "content": {"application/json": {"schema": schema}}}
        read: Json = {"summary": DESCRIPTION, "responses": {"200": payload}}
        write = read | {"requestBody": payload}
        query = build_parameters("query", "page", "limit", "sort", "filter")
        paths[f"/projects/{{project}}/items{index}"] = {
            "parameters": build_parameters("path", "project"),
            "get": read | {"operationId": f"list{name}", "parameters": query},
            "post": write | {"operationId": f"create{name}"},
        }
        paths[f"/projects/{{project}}/items{index}/{{id}}"] = {
            "parameters": build_parameters("path", "project", "id"),
            "get": read | {"operationId": f"get{name}"},
            "patch": write | {"operationId": f"update{name}"},
            "delete": read | {"operationId": f"delete{name}"},
        }
    return {"openapi": "3.1.0", "paths": paths, "components": {"schemas": schemas}}


def measure_openapi_import(binary: Path, directory: Path) -> Iterator[tuple[str, float]]:
    """Measure the import, and commands that load every operation. No request is sent."""
    workspace = Workspace(binary, directory / "openapi")
    document = directory / "openapi.json"
    document.write_text(json.dumps(generate_document()))
    label = f"{OPERATION_COUNT:,} operations"
    arguments = ["operations", "import", "--openapi", str(document), "--url", "http://127.0.0.1:1"]
    yield f"`operations import --openapi`, {label} (s)", workspace.time_command(*arguments).seconds

    def measure_submit_ms() -> float:
        file = workspace.write_input(workspace.generate_unique_notes(1, ["case-204"]))
        return workspace.time_command("submit", "--as", AGENT, file).seconds * 1e3

    yield f"`submit`, first after importing {label} (ms)", measure_submit_ms()
    yield f"`submit`, one note, with {label} (ms)", measure_median(9, measure_submit_ms)

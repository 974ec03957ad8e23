// Generates Python and curl code that is equivalent to a run.

import { createButton, createButtonRow, createElement } from "./dom.js";
import { resolveRoute } from "./jobs.js";
import { BASE_URL } from "./service.js";
import { getApiKey } from "./state.js";

const quoteForShell = (text) => `'${text.replaceAll("'", "'\\''")}'`;

// A file is read from the disk only if its name identifies it. Otherwise the code uses the stored dataset.
function listLocalFiles({ files }) {
  const countName = (name) => Object.values(files).filter(({ localName }) => localName === name).length;
  return new Map(Object.entries(files).filter(([, { localName }]) => localName && countName(localName) === 1));
}

function buildPythonSnippet(run) {
  const localFiles = listLocalFiles(run);
  const formatArguments = (object) => Object.entries(object).map(([name, value]) => `${name}=${formatLiteral(value)}`);

  function formatLiteral(value) {
    if (value === null) return "None";
    if (typeof value === "boolean") return value ? "True" : "False";
    if (Array.isArray(value)) return `[${value.map(formatLiteral).join(", ")}]`;
    if (typeof value !== "object") return JSON.stringify(value);
    if (localFiles.has(value.dataset)) {
      const [{ dataset, ...roles }, { localName, readOptions }] = [value, localFiles.get(value.dataset)];
      return `Table(${[formatLiteral(localName), ...formatArguments({ ...roles, ...readOptions })].join(", ")})`;
    }
    return `{${Object.entries(value).map(([name, item]) => `${formatLiteral(name)}: ${formatLiteral(item)}`).join(", ")}}`;
  }

  return [
    "from slicewise_client import Client, Table",
    "",
    `with Client(${formatLiteral(BASE_URL)}) as client:${getApiKey() ? "  # reads the API key from SLICEWISE_API_KEY" : ""}`,
    `    result = client.${run.task.replaceAll("-", "_")}(`,
    ...formatArguments(run.request).map((argument) => `        ${argument},`),
    "    )",
    "print(result)",
  ].join("\n");
}

function buildCurlSnippet(run) {
  const [path, body] = resolveRoute(run);
  const command = `curl -sS${getApiKey() ? ' -H "Authorization: Bearer $SLICEWISE_API_KEY"' : ""}`;
  let data = quoteForShell(JSON.stringify(body));
  const uploadCommands = [...listLocalFiles(run)].map(([id, { localName, readOptions }], index) => {
    const query = new URLSearchParams({ keep_seconds: 3600, ...readOptions });
    data = data.replaceAll(id, () => `'"$FILE${index + 1}"'`);
    return `FILE${index + 1}=$(${command} --data-binary ${quoteForShell(`@./${localName}`)} "$API/datasets?${query}" | cut -d'"' -f4)`;
  });
  return [
    `API=${quoteForShell(`${BASE_URL}/v1`)}`,
    ...uploadCommands,
    `RESPONSE=$(${command} --fail-with-body -H 'Prefer: respond-async' "$API/${path}" \\`,
    `  -d ${data}) || echo "$RESPONSE"`,
    `JOB="$API/jobs/$(echo "$RESPONSE" | cut -d'"' -f4)"`,
    `while ${command} -H 'Prefer: wait=60' "$JOB" | grep -Eq '"state":"(queued|running)"'; do :; done`,
    `${command} "$JOB/result"`,
  ].join("\n");
}

export function createSnippets(run) {
  const code = createElement("pre", { id: "snippet", className: "scroll", tabIndex: 0 });
  const copyButton = createButton("Copy", async () => {
    getSelection().selectAllChildren(code);
    // The clipboard API is only available on localhost or over HTTPS.
    await navigator.clipboard?.writeText(code.textContent);
    copyButton.textContent = navigator.clipboard ? "Copied" : "Selected";
  });
  const languageButtons = Object.entries({ Python: buildPythonSnippet, curl: buildCurlSnippet }).map(([language, buildSnippet]) => {
    return createButton(language, () => {
      for (const button of languageButtons) button.ariaPressed = button.textContent === language;
      [code.textContent, copyButton.textContent] = [buildSnippet(run), "Copy"];
    });
  });
  languageButtons[0].click();
  return createElement("details", {}, createElement("summary", {}, "Equivalent code"), createButtonRow(languageButtons, copyButton), code);
}

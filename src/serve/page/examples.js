// A curl line for each model, which runs as it is in a POSIX shell.

const shellQuoted = (text) => `'${text.replaceAll("'", `'\\''`)}'`;

// Images are not one pixel wide.
const exampleShape = (shape) => shape.map((size, axis) => (size >= 0 ? size : shape.length >= 4 && axis > 0 ? openImageSize(axis) : 1));
const openImageSize = (axis) => (axis === 1 ? 3 : 224);

// The pieces of the body: texts, and {count} for a long run of ones that the shell spells out.
function inferencePieces(model) {
  const pieces = ['{"inputs": ['];
  model.inputs.forEach((input, index) => {
    const shape = exampleShape(input.shape);
    const count = shape.reduce((a, b) => a * b, 1);
    const element = { BYTES: '"Hello"', BOOL: "true" }[input.datatype] ?? "1";
    const name = JSON.stringify(input.name);
    pieces.push(`${index ? ", " : ""}{"name": ${name}, "datatype": "${input.datatype}", "shape": [${shape.join(", ")}], "data": [`);
    pieces.push(count <= 16 ? Array(count).fill(element).join(", ") : { count, element }, "]}");
  });
  return [...pieces, "]}"];
}

function curlLine(model, needsKey) {
  const key = needsKey ? ' -H "Authorization: Bearer $HEADRACE_API_KEY"' : "";
  const curl = (path) => `curl ${shellQuoted(new URL(path, location.href).href)}${key}`;
  if (model.kind === "language model") {
    const body = { model: model.name, messages: [{ role: "user", content: "Hello" }], max_tokens: 64 };
    return `${curl("v1/chat/completions")} -d ${shellQuoted(JSON.stringify(body))}`;
  }
  const version = model.is_newest ? "" : `/versions/${model.version}`;
  const command = curl(`v2/models/${encodeURIComponent(model.name)}${version}/infer`);
  const pieces = inferencePieces(model);
  if (pieces.every((piece) => typeof piece === "string")) return `${command} -d ${shellQuoted(pieces.join(""))}`;
  const spelled = (piece) =>
    typeof piece === "string" ? piece.replaceAll("'", `'\\''`) : `'"$(yes ${piece.element} | head -n ${piece.count} | paste -sd, -)"'`;
  return `printf %s '${pieces.map(spelled).join("")}' | ${command} -d @-`;
}

// How to send something to this exporter, for as long as nothing has arrived.

import { byId, element, update } from "./dom.js";

const DEFAULT_ENDPOINT = "http://127.0.0.1:4318";

// A port that is open on every interface is reached under the name that this page was.
function url(scheme, address) {
  return (
    address &&
    `${scheme}://${address.replace(/^(0\.0\.0\.0|\[::\])(?=:)/, () => location.hostname)}`
  );
}

function ways({ is_embedded, grpc, http, tls }) {
  if (is_embedded) {
    return [
      ["An op", 'let _span = inferometer_recorder::span!("sample");'],
      ["A step, for time per step", "let _step = Step::start(Phase::Decode, batch_size);"],
      [
        "A request, for token latency",
        'let mut request = RequestKind::new("chat", "my-engine").start();\nrequest.token();\nrequest.finish();',
      ],
    ];
  }
  const recorders = url("http", http);
  const endpoint = recorders === DEFAULT_ENDPOINT ? "" : `INFEROMETER_ENDPOINT=${recorders} `;
  const run = `${endpoint}inferometer run --`;
  const [overGrpc, overHttp] = [
    url("http", grpc) ?? url("https", tls),
    recorders ?? url("https", tls),
  ];
  return [
    recorders && [
      "Steps, tokens and ops of vLLM, with inferometer's wheel installed beside it",
      `${run} vllm serve MODEL`,
    ],
    overGrpc && [
      "Request latency, from an engine's own spans",
      `OTEL_SERVICE_NAME=chat OTEL_TRACES_SAMPLER=always_on vllm serve MODEL --otlp-traces-endpoint ${overGrpc}`,
    ],
    recorders && ["Kernels and copies of an unmodified CUDA program", `${run} COMMAND`],
    overHttp && [
      "Spans of any OpenTelemetry SDK",
      `OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=${overHttp}/v1/traces COMMAND`,
    ],
    recorders && [
      "A small real model, with no GPU",
      `INFEROMETER_ENDPOINT=${recorders} inferometer-demo --send`,
    ],
  ].filter(Boolean);
}

function introduction(intake, hasWays) {
  if (intake.is_embedded)
    return "This exporter is part of a program, and shows what that program records. It takes nothing from others.";
  if (!hasWays)
    return "This exporter has no port open for senders. inferometer serve opens them with --otlp-grpc and --otlp-http.";
  const token =
    " It asks for a token: give it to recorders in INFEROMETER_TOKEN, and to others as the header Authorization: Bearer TOKEN.";
  return `Send this exporter something, and the page fills by itself.${intake.needs_token ? token : ""}`;
}

export function showWelcome(intake) {
  const section = byId("welcome");
  section.hidden = !intake;
  if (!intake) return;
  const all = ways(intake);
  update(
    section,
    element("h2", {}, "Nothing has arrived yet"),
    element("p", {}, introduction(intake, all.length > 0)),
    ...all.flatMap(([title, command]) => [element("h3", {}, title), element("pre", {}, command)]),
  );
}

apiVersion: v2
name: inferometer
description: Prometheus and OpenTelemetry exporter for the token latency, op times and transfers of inference servers
type: application
version: 0.1.0
appVersion: 0.1.0
# The first release in which a Service's internalTrafficPolicy is stable.
kubeVersion: ">=1.26.0-0"
keywords: [gpu, inference, llm, opentelemetry, prometheus]

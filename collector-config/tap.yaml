# A tap: otelcost gets a copy of every span, and the backend gets what it got before.
#
#   otelcost serve --http :4319 --grpc off
#   BACKEND_ENDPOINT=https://otlp.example.com otelcol --config tap.yaml

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:OTLP_GRPC:-127.0.0.1:4317}
      http:
        endpoint: ${env:OTLP_HTTP:-127.0.0.1:4318}

processors:
  batch:
    send_batch_size: 512
    send_batch_max_size: 2048 # keeps spans with prompts under the size limits

exporters:
  otlp_http/backend:
    endpoint: ${env:BACKEND_ENDPOINT}
  otlp_http/otelcost:
    endpoint: ${env:OTELCOST_ENDPOINT:-http://127.0.0.1:4319}
    compression: none # on one machine, gzip only costs time
    retry_on_failure:
      max_elapsed_time: 0s # never give up: a resend is not counted twice

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [batch]
      exporters: [otlp_http/backend, otlp_http/otelcost]
    metrics:
      receivers: [otlp]
      processors: [batch]
      exporters: [otlp_http/backend, otlp_http/otelcost]
    logs:
      receivers: [otlp]
      processors: [batch]
      exporters: [otlp_http/backend, otlp_http/otelcost]

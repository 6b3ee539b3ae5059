# Inline: spans go out to otelcost and come back with otelcost.cost_usd, so a sum in the backend is the bill.
#
#   otelcost serve --http :4319 --grpc off --forward http://127.0.0.1:4320
#   BACKEND_ENDPOINT=https://otlp.example.com otelcol --config inline.yaml

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:OTLP_GRPC:-127.0.0.1:4317}
      http:
        endpoint: ${env:OTLP_HTTP:-127.0.0.1:4318}
  otlp/costed:
    protocols:
      http:
        endpoint: ${env:OTLP_COSTED:-127.0.0.1:4320}
        max_request_body_size: 71303168 # all that otelcost accepts, and its stamps

processors:
  # A call is stamped best when all the spans that describe it come together.
  # This discards what it holds at shutdown: stop sending to the Collector that long before you stop it.
  groupbytrace:
    wait_duration: ${env:TRACE_WAIT:-30s}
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
    traces/out:
      receivers: [otlp]
      processors: [groupbytrace, batch]
      exporters: [otlp_http/otelcost]
    traces/back:
      receivers: [otlp/costed]
      exporters: [otlp_http/backend]
    metrics/out:
      receivers: [otlp]
      processors: [batch]
      exporters: [otlp_http/otelcost]
    metrics/back:
      receivers: [otlp/costed]
      exporters: [otlp_http/backend]
    logs/out:
      receivers: [otlp]
      processors: [batch]
      exporters: [otlp_http/otelcost]
    logs/back:
      receivers: [otlp/costed]
      exporters: [otlp_http/backend]

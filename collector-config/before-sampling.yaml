# Costing before tail sampling: otelcost sees every span, and the backend only those worth keeping.
# The programs themselves must not sample.
#
#   otelcost serve --http :4319 --grpc off
#   BACKEND_ENDPOINT=https://otlp.example.com otelcol --config before-sampling.yaml

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:OTLP_GRPC:-127.0.0.1:4317}
      http:
        endpoint: ${env:OTLP_HTTP:-127.0.0.1:4318}

processors:
  tail_sampling:
    decision_wait: ${env:TRACE_WAIT:-30s}
    policies:
      - name: errors
        type: status_code
        status_code: {status_codes: [ERROR]}
      - name: a-tenth-of-the-rest
        type: probabilistic
        probabilistic: {sampling_percentage: 10}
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
    traces/cost:
      receivers: [otlp]
      processors: [batch]
      exporters: [otlp_http/otelcost]
    traces/sampled:
      receivers: [otlp]
      processors: [tail_sampling, batch]
      exporters: [otlp_http/backend]
    metrics:
      receivers: [otlp]
      processors: [batch]
      exporters: [otlp_http/backend, otlp_http/otelcost]
    logs:
      receivers: [otlp]
      processors: [batch]
      exporters: [otlp_http/backend, otlp_http/otelcost]

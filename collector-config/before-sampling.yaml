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
    drop_pending_traces_on_shutdown: false # decide them on the spans that have come
    policies:
      - name: errors
        type: status_code
        status_code: {status_codes: [ERROR]}
      - name: a-tenth-of-the-rest
        type: probabilistic
        probabilistic: {sampling_percentage: 10}

extensions:
  file_storage:
    directory: ${env:QUEUE:-otelcol-queue} # must outlive the Collector
    create_directory: true

exporters:
  otlp_http/backend:
    endpoint: ${env:BACKEND_ENDPOINT}
    sending_queue: &queue
      storage: file_storage # a queue in memory loses what it cannot send at shutdown
      sizer: bytes
      queue_size: 1073741824 # 1 GiB
      # The batch processor would acknowledge spans before it knows that the queue has room.
      batch: {sizer: bytes, min_size: 1048576, flush_timeout: 200ms}
    retry_on_failure: &retry
      initial_interval: 1s
      max_elapsed_time: 0s # never give up
  otlp_http/otelcost:
    endpoint: ${env:OTELCOST_ENDPOINT:-http://127.0.0.1:4319}
    compression: none # on one machine, gzip only costs time
    sending_queue: *queue
    retry_on_failure: *retry # a resend is not counted twice

service:
  extensions: [file_storage]
  pipelines:
    traces/cost:
      receivers: [otlp]
      exporters: [otlp_http/otelcost]
    traces/sampled:
      receivers: [otlp]
      processors: [tail_sampling]
      exporters: [otlp_http/backend]
    metrics:
      receivers: [otlp]
      exporters: [otlp_http/backend, otlp_http/otelcost]
    logs:
      receivers: [otlp]
      exporters: [otlp_http/backend, otlp_http/otelcost]

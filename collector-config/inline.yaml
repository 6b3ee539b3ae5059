# Inline: spans go out to otelcost and come back with otelcost.cost_usd, so a sum in the backend is the bill.
# Do not add groupbytrace: it discards what it holds at shutdown, and the sum is right without it.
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
    timeout: 15s # above otelcost's --forward-timeout
    # The way back closes first at shutdown, so what is in this queue then waits for the next start.
    sending_queue: *queue
    retry_on_failure: *retry # a resend is not counted twice

service:
  extensions: [file_storage]
  pipelines:
    traces/out:
      receivers: [otlp]
      exporters: [otlp_http/otelcost]
    traces/back:
      receivers: [otlp/costed]
      exporters: [otlp_http/backend]
    metrics/out:
      receivers: [otlp]
      exporters: [otlp_http/otelcost]
    metrics/back:
      receivers: [otlp/costed]
      exporters: [otlp_http/backend]
    logs/out:
      receivers: [otlp]
      exporters: [otlp_http/otelcost]
    logs/back:
      receivers: [otlp/costed]
      exporters: [otlp_http/backend]

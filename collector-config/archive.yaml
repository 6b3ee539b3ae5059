# An archive: no otelcost server, only files to read later. They hold whatever the spans hold, prompts included.
#
#   BACKEND_ENDPOINT=https://otlp.example.com otelcol --config archive.yaml
#   otelcost analyze traces/

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:OTLP_GRPC:-127.0.0.1:4317}
      http:
        endpoint: ${env:OTLP_HTTP:-127.0.0.1:4318}

extensions:
  file_storage:
    directory: ${env:QUEUE:-otelcol-queue} # must outlive the Collector
    create_directory: true

exporters:
  otlp_http/backend:
    endpoint: ${env:BACKEND_ENDPOINT}
    sending_queue:
      storage: file_storage # a queue in memory loses what it cannot send at shutdown
      sizer: bytes
      queue_size: 1073741824 # 1 GiB
      # The batch processor would acknowledge spans before it knows that the queue has room.
      batch: {sizer: bytes, min_size: 1048576, flush_timeout: 200ms}
    retry_on_failure:
      initial_interval: 1s
      max_elapsed_time: 0s # never give up
  file:
    path: ${env:ARCHIVE:-traces}/spans.pb
    create_directory: true
    format: proto # or json
    compression: zstd
    # Without rotation, the exporter empties the file each time that it starts.
    rotation:
      max_megabytes: 100
      max_backups: 0 # keep them all: the default deletes all but 100
  # If two signals shared an exporter, the first to stop would close the file on the other's last batch.
  file/logs:
    path: ${env:ARCHIVE:-traces}/logs.pb
    create_directory: true
    format: proto
    compression: zstd
    rotation:
      max_megabytes: 100
      max_backups: 0

service:
  extensions: [file_storage]
  pipelines:
    traces:
      receivers: [otlp]
      exporters: [otlp_http/backend, file]
    metrics:
      receivers: [otlp]
      exporters: [otlp_http/backend]
    logs:
      receivers: [otlp]
      exporters: [otlp_http/backend, file/logs]

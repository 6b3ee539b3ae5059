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

processors:
  batch:
    send_batch_size: 512
    send_batch_max_size: 2048 # keeps spans with prompts under the size limits

exporters:
  otlp_http/backend:
    endpoint: ${env:BACKEND_ENDPOINT}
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
  pipelines:
    traces:
      receivers: [otlp]
      processors: [batch]
      exporters: [otlp_http/backend, file]
    metrics:
      receivers: [otlp]
      processors: [batch]
      exporters: [otlp_http/backend]
    logs:
      receivers: [otlp]
      processors: [batch]
      exporters: [otlp_http/backend, file/logs]

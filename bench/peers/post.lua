-- Makes wrk send what `keylane run` sends for a record. The argument is the size of the body.
function init(arguments)
  wrk.method = "POST"
  wrk.body = string.rep("x", tonumber(arguments[1]))
  wrk.headers["Content-Type"] = "application/json"
  wrk.headers["Idempotency-Key"] = string.rep("0", 32)
  wrk.headers["Kafka-Attempt"] = "1"
  wrk.headers["Kafka-Key"] = "key-00000001"
  wrk.headers["Kafka-Offset"] = "10000"
  wrk.headers["Kafka-Partition"] = "0"
  wrk.headers["Kafka-Timestamp"] = "1700000000000"
  wrk.headers["Kafka-Topic"] = "bench-data-0000000000"
end

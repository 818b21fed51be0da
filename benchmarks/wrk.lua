-- Sends each line of a file once. A line is a path, a space and a JSON body.
-- A second argument names what is counted, and no failure: "refusals", whose Retry-After is honoured, or "errors".
-- Meant for one wrk thread. Prints the outcome as a last line of JSON.

local requests, sent, waits, threads = {}, 0, {}, {}
refused = 0

local function fail(reason)
  io.stderr:write(reason, "\n")
  os.exit(1)
end

function setup(thread)
  threads[1] = thread
end

function init(args)
  is_patient, takes_errors = args[2] == "refusals", args[2] == "errors"
  if is_patient then
    -- wrk does not say which connection asks, but each refusal makes one of them wait.
    delay = function() return table.remove(waits) or 0 end
  end
  wrk.headers["Content-Type"] = "application/json"
  for line in io.lines(args[1]) do
    local path, body = line:match("^(%S+) (.*)$")
    requests[#requests + 1] = wrk.format("POST", path, wrk.headers, body)
  end
end

function request()
  sent = sent + 1
  return requests[sent] or fail("all " .. #requests .. " queries were used, and none may repeat")
end

-- wrk's own count of bad statuses starts at 400.
function response(status, headers, body)
  local seconds = is_patient and (status == 429 or status == 503) and headers["retry-after"]
  if seconds then
    refused = refused + 1
    waits[#waits + 1] = 1000 * tonumber(seconds)
  elseif takes_errors and status == 500 then
    refused = refused + 1
  elseif status ~= 200 then
    fail("a request gave " .. status .. ": " .. body)
  end
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"answers": %d, "microseconds": %d, "p50_microseconds": %d, "refused": %d, "socket_errors": %d}',
    summary.requests,
    summary.duration,
    latency:percentile(50),
    threads[1]:get("refused"),
    errors.connect + errors.read + errors.write + errors.timeout
  ))
end

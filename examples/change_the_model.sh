#!/bin/sh
# Move a scope to another embedding model: prepare, judge, switch, clean up. A server could run beside all of it.
#
#   sh examples/change_the_model.sh [MODEL]    # the default, multilingual, needs the torch extra
set -eu
model=${1:-multilingual}
sample=$(dirname "$0")/sample
SCOPEFUSE_DATA=$(mktemp -d)/store
export SCOPEFUSE_DATA

scopefuse ingest "$sample/memories.csv"

# The new vectors lie beside the old, and searches do not use them yet.
scopefuse backfill --embedding "$model" --no-switch
scopefuse replay --embedding "$model" --mode hybrid --queries "$sample/queries.jsonl" --qrels "$sample/qrels.tsv" --out model-report

# A scope switches only to a model that the settings list, as the server's must.
export SCOPEFUSE_EMBEDDING="$model"
scopefuse backfill --embedding "$model"
scopefuse compact --drop-previous
scopefuse status

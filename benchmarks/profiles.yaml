# The rows of the table in docs/benchmarks.md.
profiles:
  rrf: {fusion: rrf}
  score_max: {fusion: score_max}
  score_sum: {fusion: score_sum}
  bm25_scored: {fusion: bm25_scored}
  z_sum: {fusion: z_sum}

  no-lexical-neighbours: {extends: contextual, lexical_neighbours: {before: [], after: []}}
  no-vector-neighbours: {extends: contextual, vector_neighbours: {before: [], after: []}}
  no-centring: {extends: contextual, centred_vectors: false}
  no-length: {extends: contextual, priors: {length: 0}}
  no-date: {extends: contextual, priors: {date: 0}}
  no-author: {extends: contextual, priors: {author: 0}}
  no-signals:
    extends: contextual
    signals: {nearby: 0, fresh: 0, follow_up: 0, thread: 0, similarity: 0, reply: 0, statement: 0, answer_kind: 0, new_name: 0, speaker: 0}

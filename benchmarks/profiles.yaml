# The rows of the table in docs/ranking.md.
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
  no-muting: {extends: contextual, mute_uncovered_script: false}

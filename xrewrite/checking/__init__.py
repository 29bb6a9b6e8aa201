"""Running models in a target: their inputs, whether they agree, and how long they take."""

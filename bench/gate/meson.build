# Programs that this benchmark runs.

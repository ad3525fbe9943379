# Programs that the tests in this folder run.

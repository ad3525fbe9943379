/* `ownperf doctor --test`: each way of measuring that this machine has, against a known answer. */
#pragma once

enum test_outcome {
    TEST_PASSED,
    TEST_FAILED,
    TEST_SKIPPED, /* this machine or user lacks what it tests */
};

/* A test runs in a process of its own, which ends with it, and so frees nothing. */
struct self_test {
    const char *name;
    enum test_outcome (*run)(void);
};

/* Ends with a zeroed one. A test may make files in the working directory. */
extern const struct self_test self_tests[];

/* Print the running test's line, and return the outcome. */
__attribute__((format(printf, 2, 3))) enum test_outcome self_test_result(enum test_outcome outcome,
                                                                         const char *format, ...);

/* Print a line on the machine, and run them all. Returns the exit status. */
int self_test_all(void);

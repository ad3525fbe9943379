/* Usage: numbers gmp|blas
 * Work for two libraries whose inner loops are written in assembly. */
#include <cblas.h>
#include <gmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void big_numbers(void)
{
    mpz_t a, b, c;
    mpz_inits(a, b, c, NULL);
    for (unsigned long digits = 20; digits < 2000000; digits *= 3) {
        mpz_ui_pow_ui(a, 3, 2 * digits);
        mpz_ui_pow_ui(b, 7, digits);
        for (unsigned long i = 0; i <= 600000 / digits; i++) {
            mpz_mul(c, a, b);
            mpz_sqrt(c, c);
            mpz_tdiv_r(c, a, b);
            mpz_gcd(c, a, b);
            free(mpz_get_str(NULL, 10, a));
            if (digits < 200)
                mpz_powm(c, a, a, b);
        }
    }
    mpz_clears(a, b, c, NULL);
}

static void matrices(void)
{
    enum {
        N = 500
    };
    static double a[N * N], b[N * N], c[N * N];
    static float x[N * N], y[N * N];
    for (int i = 0; i < N * N; i++)
        x[i] = (float)(a[i] = b[i] = 1 + i % 7);
    for (int i = 0; i < 60; i++) {
        cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasTrans, N, N, N, 1, a, N, b, N, 0, c, N);
        cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, N, N, N, 1, x, N, x, N, 0, y, N);
        cblas_dtrsm(CblasRowMajor, CblasLeft, CblasUpper, CblasNoTrans, CblasNonUnit, N, N, 1, a, N,
                    c, N);
        for (int j = 0; j < 10; j++) {
            cblas_dgemv(CblasRowMajor, CblasNoTrans, N, N, 1, a, N, b, 1, 0, c, 1);
            cblas_daxpy(N * N, cblas_dnrm2(N * N / 8, a, 1), b, 1, c, 1);
        }
    }
}

int main(int argc, char **argv)
{
    if (argc != 2)
        return fputs("usage: numbers gmp|blas\n", stderr), 2;
    if (strcmp(argv[1], "gmp") == 0)
        big_numbers();
    else
        matrices();
    return 0;
}

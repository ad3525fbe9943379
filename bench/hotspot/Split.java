// Spends 60, 30 and 10 % of its time under three methods. Usage: Split STEPS ROUNDS
public class Split {
    static long sink = 1;

    static long spin(long x, int steps) {
        for (int i = 0; i < steps; i++) x = (x ^ x >>> 29) * 0x2545f4914f6cdd1dL + i;
        return x;
    }

    static long sixty(long x, int steps) { return spin(x, 6 * steps); }

    static long thirty(long x, int steps) { return spin(x, 3 * steps); }

    static long ten(long x, int steps) { return spin(x, steps); }

    public static void main(String[] arguments) {
        int steps = Integer.parseInt(arguments[0]);
        for (long i = Long.parseLong(arguments[1]); i > 0; i--)
            sink = ten(thirty(sixty(sink, steps), steps), steps);
    }
}

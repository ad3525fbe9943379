// What test_java.py profiles. Usage: Work MODE MILLISECONDS
//
// Each mode uses so much CPU time in its own thread. Comments name the lines that tests look for.
import java.io.IOException;
import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MethodType;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;

public class Work {
    static long sink = 1, budget, began;

    static native long threadNanoseconds();

    /** Calls fromC(), after as much work in C as that does in Java. */
    static native long intoC(int steps);

    static boolean hasTimeLeft() {
        long now = threadNanoseconds();
        began = began == 0 ? now : began;
        return now - began < budget;
    }

    static long spin(long x, int steps) {
        for (int i = 0; i < steps; i++) x = (x ^ x >>> 29) * 0x2545f4914f6cdd1dL + i; // the loop
        return x;
    }

    static long sixty(long x) {
        return spin(x, 60_000); // in sixty
    }

    static long thirty(long x) {
        return spin(x, 30_000);
    }

    static long ten(long x) {
        return spin(x, 10_000);
    }

    static void split() {
        while (hasTimeLeft()) sink = ten(thirty(sixty(sink))); // in split
    }

    static long fromC(int steps) {
        return spin(sink, steps);
    }

    // Methods that do almost nothing, so that most samples fall in prologues, epilogues, dispatch
    // stubs and adapters. The calls to each have one possible caller.

    interface Shape {
        long area(long x);
    }

    static final class Square implements Shape {
        public long area(long x) { return underSquare(x) + 1; }
        static long underSquare(long x) { return x * 3; }
    }

    static final class Circle implements Shape {
        public long area(long x) { return underCircle(x, 1, 2, 3, 4, 5, 6, 7, 8) + 2; }
        static long underCircle(long x, int a, int b, int c, int d, int e, int f, int g, int h) {
            long i = a + b, j = c + d, k = e + f, l = g + h;
            return x + i * j - k * l;
        }
    }

    static final class Line implements Shape {
        final byte[] from = new byte[300], to = new byte[300];
        public long area(long x) { return underLine(x) + 3; }
        long underLine(long x) {
            System.arraycopy(from, 0, to, 1, 200 + (int) (x & 63));
            return x;
        }
    }

    static void visit(Shape[] shapes) {
        for (int i = 0; i < 3000; i++) sink += shapes[i % 3].area(sink);
    }

    static void calls() {
        Shape[] shapes = {new Square(), new Circle(), new Line()};
        while (hasTimeLeft()) visit(shapes);
    }

    // Compiled code that the JVM discards while it is on the stack: loading Late makes it wrong to
    // assume that Early.value() is the only one.

    static class Early {
        long value() { return 1; }
    }

    static class Late extends Early {
        long value() { return 2; }
    }

    static Early assumed = new Early();

    static void beneathDiscarded(boolean isLast) throws Exception {
        if (!isLast) return;
        assumed = (Early) Class.forName("Work$Late").getDeclaredConstructor().newInstance();
        split();
    }

    static void discarded(boolean isLast) throws Exception {
        beneathDiscarded(isLast); // in discarded
        sink += assumed.value();
    }

    static void resumed() {
        for (int i = 0; i < 3; i++) Thread.yield();
        split();
    }

    static void virtual() throws Exception {
        var start = Executors.class.getMethod("newVirtualThreadPerTaskExecutor");
        ((ExecutorService) start.invoke(null)).submit(() -> resumed()).get();
    }

    static void deep(int depth) {
        if (depth > 0) deep(depth - 1);
        else split();
    }

    static void nap() throws InterruptedException {
        Thread.sleep(budget / 1_000_000);
    }

    static void awaitInput() throws IOException {
        System.out.println("ready");
        System.in.read();
    }

    static Object[] kept = new Object[1 << 16];

    static void litter() {
        for (int i = 0; hasTimeLeft(); System.gc())
            for (int j = 0; j < 100_000; j++) kept[i++ & 0xffff] = new long[4];
    }

    public static void main(String[] arguments) throws Throwable {
        System.loadLibrary("work");
        budget = Long.parseLong(arguments[1]) * 1_000_000;
        switch (arguments[0]) {
            case "split" -> split();
            case "calls" -> calls();
            case "native" -> { while (hasTimeLeft()) sink = intoC(100_000); }
            case "discarded" -> { for (int i = 20_000; i >= 0; i--) discarded(i == 0); }
            case "handle" -> {
                var type = MethodType.methodType(void.class);
                MethodHandle handle = MethodHandles.lookup().findStatic(Work.class, "split", type);
                handle.invokeExact();
            }
            case "virtual" -> virtual();
            case "deep" -> deep(2000);
            case "litter" -> litter();
            case "wait" -> { nap(); awaitInput(); }
            case "later" -> { awaitInput(); split(); }
            case "serve" -> { System.out.println("ready"); split(); }
            default -> System.exit(7);
        }
        System.out.println("done");
        System.in.read();
    }
}

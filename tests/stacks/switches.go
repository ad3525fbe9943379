// Spends its time where a goroutine has switched to its thread's own stack.
package main

// __attribute__((noinline)) static void inC(void) { for (volatile int i = 0; i < 100000; i++) {} }
import "C"

import (
	"os"
	"runtime"
	"time"
)

//go:noinline
func callsC() {
	C.inC()
}

// The runtime walks the goroutine's frames from the other stack.
//
//go:noinline
func walksItself(depth int) {
	var callers [64]uintptr
	if depth > 0 {
		walksItself(depth - 1)
	} else {
		runtime.Callers(0, callers[:])
	}
}

//go:noinline
func readsClock() {
	for i := 0; i < 1000; i++ {
		time.Now()
	}
}

func work(done chan bool) {
	for start := time.Now(); time.Since(start) < 150*time.Millisecond; {
		switch os.Args[1] {
		case "cgo":
			callsC()
		case "systemstack":
			walksItself(30)
		case "vdso":
			readsClock()
		}
	}
	done <- true
}

// Before Go 1.21 a stack that has grown keeps stale frame pointers, as the first goroutine's has.
func main() {
	done := make(chan bool)
	go work(done)
	<-done
}

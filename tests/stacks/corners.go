// Spends its time where Go's own conventions hide the caller.
package main

import (
	"os"
	"runtime"
)

type block [100]int64

var source, sink block

// The compiler makes each assignment a call of runtime.duffcopy.
//
//go:noinline
func copies() {
	for i := 0; i < 6000000; i++ {
		sink = source
	}
}

//go:noinline
func hugeFrame(i int) byte {
	var buffer [100 << 10]byte
	buffer[i] = 1
	copies()
	return buffer[2*i]
}

// A goroutine that ends while locked takes its thread with it, so each needs a new one.
func startsThreads() {
	done := make(chan bool)
	for i := 0; i < 3000; i++ {
		go func() {
			runtime.LockOSThread()
			done <- true
		}()
		<-done
	}
}

func main() {
	if os.Args[1] == "copies" {
		hugeFrame(len(os.Args))
	} else {
		startsThreads()
	}
}

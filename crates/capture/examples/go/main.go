// A toy server that records through cgo, with a goroutine for each request. See docs/instrument.md.
package main

// #cgo LDFLAGS: -linferometer_capture
// #include <inferometer.h>
// #include <stdlib.h>
import "C"

import (
	"fmt"
	"runtime"
	"sync"
	"time"
	"unsafe"
)

const requests, promptTokens, outputTokens = 50, 12, 8

var (
	queue     = newOp("queue")
	attention = newOp("attention")
	chat      = newRequestKind("chat")
)

func newOp(name string) C.inferometer_op_t {
	text := C.CString(name)
	defer C.free(unsafe.Pointer(text))
	return C.inferometer_op(text, C.INFEROMETER_EVENT_OP, C.INFEROMETER_GPU_NONE)
}

func newRequestKind(operation string) C.inferometer_request_kind_t {
	text := C.CString(operation)
	defer C.free(unsafe.Pointer(text))
	return C.inferometer_request_kind(text, nil)
}

// Phase and self time belong to a thread, so the engine's loop keeps one to itself.
func engine(work <-chan chan struct{}) {
	runtime.LockOSThread()
	for done := range work {
		step := C.inferometer_step_begin(C.INFEROMETER_PHASE_DECODE, 1)
		span := C.inferometer_span_begin(attention)
		time.Sleep(50 * time.Microsecond)
		C.inferometer_span_end(span)
		C.inferometer_step_end(step)
		done <- struct{}{}
	}
}

// This goroutine may wake on any thread, so its spans are detached.
func serve(work chan<- chan struct{}) {
	request := C.inferometer_request_begin(chat)
	defer C.inferometer_request_end(request)
	C.inferometer_request_input_tokens(request, promptTokens)

	done := make(chan struct{})
	for range outputTokens {
		span := C.inferometer_span_begin_detached(queue, C.INFEROMETER_PHASE_NONE)
		work <- done
		C.inferometer_span_end(span)
		<-done
		C.inferometer_request_output_tokens(request, 1)
	}
}

func main() {
	C.inferometer_start()
	// Go runs none of C's exit handlers.
	defer C.inferometer_flush()

	work := make(chan chan struct{})
	go engine(work)
	var clients sync.WaitGroup
	for range requests {
		clients.Go(func() { serve(work) })
	}
	clients.Wait()

	report := C.inferometer_report_text()
	defer C.free(unsafe.Pointer(report))
	fmt.Println(C.GoString(report))
}

package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"
)

// serveHTTP responds to every POST with 200 and meters the records that the requests identify, until stdin closes.
func serveHTTP(args arguments) {
	var lock sync.Mutex
	meter := meter{expectedCount: args.getNumber("records")}
	handler := func(_ http.ResponseWriter, request *http.Request) {
		size, err := io.Copy(io.Discard, request.Body)
		if err != nil {
			return
		}
		partition := must(strconv.Atoi(request.Header.Get("Kafka-Partition")))
		offset := must(strconv.Atoi(request.Header.Get("Kafka-Offset")))
		lock.Lock()
		defer lock.Unlock()
		meter.add(1, computeFingerprint(int32(partition), int64(offset), int(size)))
	}
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	fmt.Printf("port=%d\n", listener.Addr().(*net.TCPAddr).Port)
	go func() { exitOnError(http.Serve(listener, http.HandlerFunc(handler))) }()
	<-watchStdin()
}

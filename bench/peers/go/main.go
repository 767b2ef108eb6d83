// Command franz contains the benchmark's franz-go contestants and the tools that all contestants need: the data writer,
// topic administration and an HTTP server. Arguments and results are name=value pairs.
package main

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"os"
	"runtime"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
)

type arguments map[string]string

func main() {
	log.SetFlags(0)
	args := arguments{}
	for _, argument := range os.Args[1:] {
		name, value, _ := strings.Cut(argument, "=")
		args[name] = value
	}
	if args["threads"] != "" {
		runtime.GOMAXPROCS(args.getNumber("threads"))
	}
	jobs := map[string]func(arguments){
		"consume": consume,
		"pool":    runWorkerPool,
		"produce": produce,
		"fill":    fillTopic,
		"pace":    produceAtRate,
		"create":  createTopic,
		"delete":  deleteTopic,
		"ends":    printEndOffsets,
		"serve":   serveHTTP,
	}
	job, known := jobs[args["job"]]
	if !known {
		log.Fatalf("unknown job %q", args["job"])
	}
	job(args)
}

func exitOnError(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	exitOnError(err)
	return value
}

func (args arguments) getNumber(name string) int {
	getNumber, err := strconv.Atoi(args[name])
	if err != nil {
		log.Fatalf("%s= needs a number", name)
	}
	return getNumber
}

func (args arguments) readLines(name string) [][]byte {
	return bytes.Split(bytes.TrimSpace(must(os.ReadFile(args[name]))), []byte("\n"))
}

func (args arguments) newClient(options ...kgo.Opt) *kgo.Client {
	options = append(options, kgo.SeedBrokers(strings.Split(args["bootstrap"], ",")...))
	if path := args["ca"]; path != "" {
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(must(os.ReadFile(path)))
		options = append(options, kgo.DialTLSConfig(&tls.Config{RootCAs: roots}))
	}
	return must(kgo.NewClient(options...))
}

// watchStdin returns a channel that closes when stdin does. The runner stops an unbounded job that way.
func watchStdin() <-chan struct{} {
	closed := make(chan struct{})
	go func() {
		must(io.Copy(io.Discard, os.Stdin))
		close(closed)
	}()
	return closed
}

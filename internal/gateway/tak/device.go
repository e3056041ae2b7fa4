package tak

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/fieldcast/fieldcast/client"
	"github.com/fieldcast/fieldcast/internal/auth"
	"github.com/fieldcast/fieldcast/internal/gateway/tak/cotxml"
)

const (
	handshakeTimeout = 10 * time.Second
	// subscribeTimeout limits how long a device's messages wait for its subscriptions,
	// which an unresponsive broker can delay.
	subscribeTimeout = time.Second
	// flushTimeout limits the time spent publishing the last messages of a connection that is closing.
	flushTimeout = 3 * time.Second
)

// deviceID identifies a connection within one gateway. IDs start at 1.
type deviceID uint64

// noDevice is the sender of a message that did not come from a device of this gateway.
const noDevice deviceID = 0

// device is one connection from a TAK client.
type device struct {
	gateway    *Gateway
	id         deviceID
	identity   *auth.Identity // nil if the broker has no certificates
	ctx        context.Context
	wg         sync.WaitGroup
	logger     *slog.Logger
	logLimiter rate.Sometimes
	client     *brokerClient
	writer     *deviceWriter

	// Only the goroutine that reads the connection uses these fields.
	feed      *feed
	publisher *client.Publisher
	contact   contact
	mailbox   *mailbox
}

// serveDevice serves a connection until it closes. It returns an error only if the connection was rejected.
func (g *Gateway) serveDevice(tcpConn *net.TCPConn, id deviceID) error {
	conn, identity, err := g.authenticate(tcpConn)
	if err != nil {
		return err
	}
	release, err := identity.AcquireConnection()
	if err != nil {
		return err
	}
	defer release()
	d := &device{gateway: g, id: id, identity: identity, logLimiter: rate.Sometimes{First: 5, Interval: time.Minute},
		logger: g.logger.With("device", tcpConn.RemoteAddr().String(), "identity", identity.Name())}
	if d.client, err = g.openClient(identity); err != nil {
		return err
	}
	defer d.client.close()
	authCtx, cancelGuard := g.broker.Auth().WatchIdentity(g.ctx, identity) // canceled if the certificate is revoked
	defer cancelGuard()
	ctx, cancel := context.WithCancelCause(authCtx)
	d.ctx, d.writer = ctx, newDeviceWriter(conn, tcpConn, cancel)
	d.feed = g.addDevice(d)
	defer d.feed.removeDevice(d)
	d.logger.Info("TAK device connected")

	defer context.AfterFunc(ctx, func() {
		deadline := time.Now()
		if authCtx.Err() == nil { // a write can fail while the device's last events are still unread
			deadline = deadline.Add(flushTimeout)
		}
		_ = tcpConn.SetReadDeadline(deadline)
	})()
	d.wg.Go(func() { d.writer.run(ctx) })
	cancel(d.readMessages(conn))
	d.wg.Wait()
	d.logger.Info("TAK device disconnected", "reason", context.Cause(ctx))
	return nil
}

// authenticate performs the TLS handshake if the broker has certificates, and returns the connection to use.
func (g *Gateway) authenticate(tcpConn *net.TCPConn) (net.Conn, *auth.Identity, error) {
	authority := g.broker.Auth()
	if authority == nil {
		return tcpConn, nil, nil
	}
	config := authority.NewServerTLSConfig()
	config.MinVersion = tls.VersionTLS12 // the newest version that some TAK clients support
	conn := tls.Server(tcpConn, config)
	ctx, cancel := context.WithTimeout(g.ctx, handshakeTimeout)
	defer cancel()
	if err := conn.HandshakeContext(ctx); err != nil {
		return nil, nil, err
	}
	state := conn.ConnectionState()
	identity, err := authority.IdentifyTLS(&state)
	return conn, identity, err
}

// readMessages publishes the messages from conn, and returns the error that ended the stream.
func (d *device) readMessages(conn io.Reader) error {
	input := bufio.NewReader(conn)
	if err := checkProtocol(input); err != nil {
		d.logDroppedInput(err)
		return err
	}
	waitWithTimeout(d.ctx, d.feed.ready, subscribeTimeout)
	// The publisher outlives d.ctx, so that it can flush messages that were already read.
	publishCtx, cancelPublish := context.WithCancel(context.WithoutCancel(d.ctx))
	defer cancelPublish()
	defer context.AfterFunc(d.gateway.ctx, func() { time.AfterFunc(flushTimeout, cancelPublish) })()
	d.publisher = d.client.Publisher(publishCtx, client.OnRefused(func(r client.Refusal) { d.logDroppedInput(errors.New(r.Message)) }))
	defer func() {
		if err := d.publisher.Close(); err != nil {
			d.logDroppedInput(err)
		}
	}()
	reader := cotxml.NewReader(input)
	reader.MaxBytes = cotxml.MaxElementBytes
	for {
		m, err := reader.ReadMessage()
		if _, isInvalidEvent := errors.AsType[*cotxml.Error](err); isInvalidEvent {
			d.logDroppedInput(err)
		} else if err != nil {
			return err
		} else if err := d.handleMessage(m, time.Now()); err != nil {
			return err
		}
	}
}

// checkProtocol rejects HTTP, with which a web page could post events to a loopback port, and unexpected TLS.
func checkProtocol(input *bufio.Reader) error {
	prefix, _ := input.Peek(4) // the next read returns the same error
	if slices.Contains([]string{"GET ", "HEAD", "POST", "PUT ", "OPTI"}, string(prefix)) {
		return errors.New("the client sent an HTTP request; this port accepts only a stream of Cursor-on-Target XML")
	}
	if len(prefix) > 1 && prefix[0] == 0x16 && prefix[1] == 3 { // the header of a TLS handshake record
		return errors.New("the client sent a TLS handshake; connect it over plain TCP, or start the broker with --certs")
	}
	return nil
}

func (d *device) logDroppedInput(err error) {
	d.logLimiter.Do(func() { d.logger.Warn("dropped input from a TAK device", "error", err) })
}

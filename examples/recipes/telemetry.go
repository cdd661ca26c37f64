package recipes

import (
	"github.com/prometheus/client_golang/prometheus"
	bridge "go.opentelemetry.io/contrib/bridges/prometheus"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/weir/weir/node"
)

// metricReader sends a node's metrics to an exporter, once a minute.
func metricReader(n *node.Node, exporter metric.Exporter) metric.Reader {
	registry := prometheus.NewRegistry()
	registry.MustRegister(n.Collector())
	return metric.NewPeriodicReader(exporter, metric.WithProducer(bridge.NewMetricProducer(bridge.WithGatherer(registry))))
}

// traceDenial is a node's OnDecision.
func traceDenial(e node.Event) {
	d := &e.Decision
	if d.Allowed {
		return
	}
	trace.SpanFromContext(e.Context).AddEvent("weir.denied", trace.WithAttributes(
		attribute.String("weir.rule", d.Rule),
		attribute.String("weir.reason", d.Reason.String()),
		attribute.Bool("weir.guess", d.Guess),
		attribute.Float64("weir.retry_after_seconds", d.RetryAfter.Seconds()),
	))
}

package recipes

import (
	"context"
	"net/http"
	"slices"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/weir/weir/httplimit"
	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

// outcomes is an exporter that keeps the decisions of its last export, by outcome.
type outcomes map[string]float64

func (outcomes) Temporality(k metric.InstrumentKind) metricdata.Temporality {
	return metric.DefaultTemporalitySelector(k)
}

func (outcomes) Aggregation(k metric.InstrumentKind) metric.Aggregation {
	return metric.DefaultAggregationSelector(k)
}
func (outcomes) ForceFlush(context.Context) error { return nil }
func (outcomes) Shutdown(context.Context) error   { return nil }

func (o outcomes) Export(_ context.Context, all *metricdata.ResourceMetrics) error {
	clear(o)
	for _, scope := range all.ScopeMetrics {
		for _, m := range scope.Metrics {
			if sum, isSum := m.Data.(metricdata.Sum[float64]); isSum && m.Name == "weir_decisions_total" {
				for _, point := range sum.DataPoints {
					outcome, _ := point.Attributes.Value("outcome")
					o[outcome.AsString()] += point.Value
				}
			}
		}
	}
	return nil
}

func TestMetricsAndDenialsReachOpenTelemetry(t *testing.T) {
	n := must(node.New(node.Config{Policy: must(policy.Parse([]byte("rules: [{name: api, limits: 2/h}]"))), OnDecision: traceDenial}))
	defer n.Close()
	exported, spans := outcomes{}, tracetest.NewSpanRecorder()
	meters := metric.NewMeterProvider(metric.WithReader(metricReader(n, exported)))
	tracer := trace.NewTracerProvider(trace.WithSpanProcessor(spans)).Tracer("test")
	limited := httplimit.Middleware(n, httplimit.Options{})(http.HandlerFunc(ok))
	expect(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, span := tracer.Start(r.Context(), "request")
		defer span.End()
		limited.ServeHTTP(w, r.WithContext(ctx))
	}), "GET /", "", 200, 200, 429)

	if err := meters.Shutdown(t.Context()); err != nil || exported["allowed"] != 2 || exported["denied"] != 1 {
		t.Errorf("exported %v, with the error %v", exported, err)
	}
	admitted, denied := spans.Ended()[0].Events(), spans.Ended()[2].Events()
	if len(admitted) != 0 || len(denied) != 1 || !slices.Contains(denied[0].Attributes, attribute.String("weir.reason", "over_limit")) {
		t.Errorf("an admission has the events %v, and a denial %v", admitted, denied)
	}
}

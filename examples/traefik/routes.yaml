http:
  middlewares:
    # A denial goes to the client as Weir wrote it. The headers of an admission can go
    # only to the app, so list the limit headers here too if the app should return them.
    weir:
      forwardAuth:
        address: http://127.0.0.1:8080
        trustForwardHeader: false
        maxResponseBodySize: 4096
        authResponseHeaders: [X-RateLimit-Degraded]

  routers:
    app:
      rule: PathPrefix(`/`)
      middlewares: [weir]
      service: app

  services:
    app:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:3000

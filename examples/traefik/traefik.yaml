# Traefik on port 8000 asks Weir about each request, then passes it to an app on 3000.
#
#   weir serve --policy limits.yaml --listen 127.0.0.1:8080 --trusted-proxy 127.0.0.1
#   traefik --configfile traefik.yaml
global:
  checkNewVersion: false
  sendAnonymousUsage: false

entryPoints:
  web:
    address: 127.0.0.1:8000

providers:
  file:
    filename: routes.yaml

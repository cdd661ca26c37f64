rules:
  - name: api
    limits: [{rate: 100/min, algorithm: fixed-window}]
    plans:
      pro: [{rate: 300/min, algorithm: fixed-window}]
    tolerance: 0
  - name: login
    limits: [{rate: 5/hour}]

apiVersion: v2
name: holdfast
description: The control loops that decide where pods run and when they die. By default it only watches.
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"

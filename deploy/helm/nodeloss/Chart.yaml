apiVersion: v2
name: nodeloss
description: Runs the nodeloss controller to shadow or replace the built-in node controllers, or to fence lost nodes beside them
version: 0.1.0
appVersion: 0.1.0

apiVersion: v2
name: nodeloss
description: Runs the nodeloss controller in the shadow of the built-in node controllers, in their place, or beside them to fence
version: 0.1.0
appVersion: 0.1.0

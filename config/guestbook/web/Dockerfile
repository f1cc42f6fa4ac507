FROM busybox:1.37.0-musl
WORKDIR /app
COPY --chown=1000 . .
USER 1000
EXPOSE 8080
CMD ["sh", "start.sh"]

# From the top of the checkout:
#   docker build -f scripts/deploy/kubernetes/Dockerfile -t ncclbpf:0.2.0 .
FROM debian:12 AS build
WORKDIR /src
COPY scripts/setup.sh scripts/packages.txt scripts/
RUN scripts/setup.sh build
COPY . .
RUN make -j"$(nproc)" BUILD=/build static

FROM scratch
COPY --from=build /build/static/ncclbpf /usr/bin/ncclbpf
# For `top`.
COPY --from=build /lib/terminfo /lib/terminfo
EXPOSE 9757
ENTRYPOINT ["/usr/bin/ncclbpf"]
CMD ["serve", "--listen", ":9757"]

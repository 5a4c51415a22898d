package com.example.shop;

public record Customer(Long id, String nickName, String city, Integer points) {
}
